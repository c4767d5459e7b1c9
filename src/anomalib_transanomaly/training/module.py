"""The part of the Lightning module that keeps its threshold in step with its weights."""

from lightning.pytorch import LightningModule

from anomalib_transanomaly.data import ClipSpec
from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scoring.post_processor import CalibratedPostProcessor
from anomalib_transanomaly.scoring.scorer import History, Scorer
from anomalib_transanomaly.settings import Settings
from anomalib_transanomaly.torch_model import TransAnomalyModel

from .calibration import calibrate


class CalibratedModule(LightningModule):
    """Calibrates after training, for each checkpoint, and before it scores with other scoring settings.

    Attributes:
        history: The frames at the end of the last batch that was scored.
    """

    settings: Settings
    model: TransAnomalyModel
    post_processor: CalibratedPostProcessor
    history: History | None = None

    @property
    def scorer(self) -> Scorer:
        """The torch model with its post-processor."""
        return Scorer(self.model, self.post_processor)

    @property
    def clip_spec(self) -> ClipSpec:
        """The clips that datamodules must cut for this model."""
        settings = self.settings
        return ClipSpec(
            resize=self.model.resize,
            frame_rate=self.model.known_frame_rate or settings.frame_rate,
            allow_slower=settings.allow_slower,
            sample_length=settings.sample_length,
            batch_size=settings.batch_size,
            eval_batch_size=settings.eval_batch_size,
            calibrates_on_all=bool(self.post_processor.all_cues()),
        )

    def normal_footage(self) -> NormalFootage | None:
        """Return this run's normal video, if it has any."""
        datamodule = getattr(self._trainer, "datamodule", None)
        return datamodule.normal_footage(self.clip_spec) if datamodule else None

    def calibrate(self) -> bool:
        """Calibrate if the weights have changed and there is normal video. Return whether the model is calibrated."""
        if not self.scorer.is_calibrated and (footage := self.normal_footage()):
            limit = self.trainer.limit_val_batches
            calibrate(self.scorer, footage, limit if isinstance(limit, int) and limit else None)
        return self.scorer.is_calibrated

    def uncalibrated_error(self) -> UsageError:
        """Return the error for scoring or exporting without a threshold."""
        if not self.model.trained_steps:
            return UsageError("The weights are untrained; give a trained model with --ckpt_path")
        return UsageError(
            "These scoring flags need a new threshold, and there is no normal video to take it from; "
            "leave them out, or give the training data with --data"
        )

    def on_train_end(self) -> None:
        """Leave the model calibrated, whether or not it is saved."""
        self.calibrate()

    def on_validation_start(self) -> None:
        """Calibrate, except in training, where that waits for a checkpoint."""
        self.history = History()
        if self.trainer.state.fn != "fit":
            self.on_test_start()

    def on_test_start(self) -> None:
        """Refuse to score without a threshold."""
        self.history = History()
        if not self.calibrate():
            raise self.uncalibrated_error()

    on_predict_start = on_test_start
