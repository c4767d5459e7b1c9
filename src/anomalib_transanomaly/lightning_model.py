"""TransAnomaly as an anomalib model: the generator's and the discriminator's steps, and the wiring."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import torch
from anomalib import LearningType
from anomalib.data import Batch, InferenceBatch
from anomalib.metrics import Evaluator
from anomalib.models.components import AnomalibModule
from anomalib.visualization import Visualizer
from lightning.pytorch import Callback, seed_everything
from torch import Tensor

from . import checkpoint as checkpoints
from . import host, training
from .data import Reading
from .data.normal import NormalFootage
from .errors import UsageError
from .export import ExportMethods
from .loss import discriminator_loss, generator_losses
from .metrics import default_evaluator
from .networks import PatchDiscriminator
from .post_processor import CalibratedPostProcessor, build_post_processor
from .presets import CLIP_LENGTH, Preset, Scoring, Settings, resolve
from .scorer import Scorer, as_inference_batch
from .torch_model import History, TransAnomalyModel
from .visualizer import ClipVisualizer


class TransAnomaly(ExportMethods, AnomalibModule):  # type: ignore[misc]  # anomalib redefines to_onnx too
    """Learns to predict a fixed camera's next frame, and flags the frames that it predicts badly.

    A setting left at None takes the preset's value, or the checkpoint's once one is loaded.

    Args:
        preset: ``paper`` is the published model and recipe; ``fast`` trains in minutes on a CPU.
        image_size: Frames are resized to a square of this side.
        channels: 3 for colour, 1 for grey.
        fold: Squares of this side are folded into channels before the encoder.
        widths: The channels at each level of the U-Net.
        skip_kernel: The kernel that merges the four frames' maps.
        dim: The width of a token.
        num_heads: Attention heads.
        mlp_ratio: The width of a transformer's MLP over ``dim``.
        temporal_depth: Blocks of the temporal transformer.
        spatial_depth: Blocks of the spatial transformer.
        predict_change: Predict the change from the last frame, not the frame.
        discriminator_widths: The channels of the patch discriminator.
        intensity_weight: Of the intensity loss.
        gradient_weight: Of the gradient loss.
        difference_weight: Of the difference loss.
        adversarial_weight: Of the adversarial loss; at 0 there is no discriminator.
        pace_weight: Of the loss that teaches a head to tell sped-up video; at 0 there is no such head.
        iterations: The length of training, unless the Trainer has ``max_steps`` or ``max_epochs``.
        batch_size: Samples in each iteration, on each device.
        targets_per_sample: Consecutive frames that each sample is trained to predict.
        light_jitter: Training samples are dimmed by up to this share, or brightened by up to half of it.
        learning_rate: The generator's. The paper's is 1e-4 on grey video and 2e-4 on colour.
        discriminator_learning_rate: A tenth of the generator's, unless given.
        schedule: ``linear`` warms up and then falls to zero at the last iteration.
        mixed_precision: Train in bfloat16 where the hardware has it, unless the Trainer has a precision.
        compile: Train through ``torch.compile``, which needs a C++ compiler and takes a minute or so to start.
        scoring: How an error map becomes a score.
        window_size: The side of a sliding window.
        window_stride: The step between sliding windows.
        false_alarm_rate: The share of normal frames that may alarm.
        allow_slower: Use video that has fewer frames a second than the model learnt.
        eval_batch_size: Frames scored at once.
        post_processor: An instance stands for the scoring settings that it was made with.
        evaluator: The metrics; False for none.
        visualizer: What writes scores and pictures; False for nothing.

    Example:
        >>> Engine().train(TransAnomaly(preset="fast"), datamodule=VideoFolder("yard/normal"))
    """

    model: TransAnomalyModel
    post_processor: CalibratedPostProcessor

    def __init__(
        self,
        preset: Preset = "paper",
        *,
        image_size: int | None = None,
        channels: int | None = None,
        fold: int | None = None,
        widths: Sequence[int] | None = None,
        skip_kernel: int | None = None,
        dim: int | None = None,
        num_heads: int | None = None,
        mlp_ratio: float | None = None,
        temporal_depth: int | None = None,
        spatial_depth: int | None = None,
        predict_change: bool | None = None,
        discriminator_widths: Sequence[int] | None = None,
        intensity_weight: float | None = None,
        gradient_weight: float | None = None,
        difference_weight: float | None = None,
        adversarial_weight: float | None = None,
        pace_weight: float | None = None,
        iterations: int | None = None,
        batch_size: int | None = None,
        targets_per_sample: int | None = None,
        light_jitter: float | None = None,
        learning_rate: float | None = None,
        discriminator_learning_rate: float | None = None,
        schedule: Literal["constant", "linear"] | None = None,
        mixed_precision: bool | None = None,
        compile: bool | None = None,
        scoring: Scoring | None = None,
        window_size: int | None = None,
        window_stride: int | None = None,
        false_alarm_rate: float | None = None,
        allow_slower: bool | None = None,
        eval_batch_size: int | None = None,
        post_processor: CalibratedPostProcessor | Literal[True] = True,
        evaluator: Evaluator | bool = True,
        visualizer: Visualizer | bool = True,
    ) -> None:
        arguments = locals()
        given = {field.name: arguments[field.name] for field in fields(Settings) if arguments[field.name] is not None}
        # The resize is part of the torch model, so that it is the same in every export.
        super().__init__(pre_processor=False, post_processor=False, evaluator=evaluator, visualizer=visualizer)
        if post_processor is not True and not isinstance(post_processor, CalibratedPostProcessor):
            raise UsageError("--model.post_processor must be one of TransAnomaly's; --model.scoring picks one by name")
        self.overrides = given if post_processor is True else post_processor.settings() | given
        self.automatic_optimization = False
        self._history = History()
        self._clipping: tuple[float, str] | None = None
        with host.brief_errors():
            self._build(resolve(preset, self.overrides))

    def _build(self, settings: Settings) -> None:
        self.settings = settings
        self.model = TransAnomalyModel(settings)
        self.post_processor = build_post_processor(settings)
        self.discriminator = None
        if settings.adversarial_weight:
            discriminator = PatchDiscriminator(channels=settings.channels, widths=settings.discriminator_widths)
            self.discriminator = discriminator.to(memory_format=torch.channels_last)

    @property
    def scorer(self) -> Scorer:
        """The torch model with its post-processor."""
        return Scorer(self.model, self.post_processor)

    @property
    def reading(self) -> Reading:
        """How datamodules must read video for this model."""
        settings = self.settings
        return Reading(
            resize=self.model.resize,
            frame_rate=self.model.known_frame_rate,
            allow_slower=settings.allow_slower,
            sample_length=settings.sample_length,
            batch_size=settings.batch_size,
            eval_batch_size=settings.eval_batch_size,
        )

    def forward(self, batch: Tensor, *_: Any, **__: Any) -> InferenceBatch:
        """Score clips (B, 5, 3, H, W), or consecutive frames (N, 3, H, W) from the fifth on."""
        return self.scorer(batch)

    # Wiring

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        """None: they would override the user's."""
        return {}

    @property
    def learning_type(self) -> LearningType:
        """It learns from normal video alone."""
        return LearningType.ONE_CLASS

    configure_evaluator = staticmethod(default_evaluator)

    @classmethod
    def configure_visualizer(cls) -> Any:
        """Return the visualiser for clips."""
        return ClipVisualizer()

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        """Adapt the run to this model; this is the first hook that sees it."""
        host.adapt(self.trainer, self)
        self._clipping = host.take_gradient_clipping(self.trainer) or self._clipping
        if type(seed := host.typed_flag(self.trainer, "seed_everything")) is int:
            seed_everything(seed, workers=True, verbose=False)
            if not self.model.trained_steps:
                self._build(self.settings)  # the command made the weights before anything was seeded
        return super().configure_callbacks()

    def _normal_footage(self) -> NormalFootage | None:
        datamodule = getattr(self._trainer, "datamodule", None)
        return datamodule.normal_footage(self.reading) if datamodule else None

    # Training

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return Adam for the generator, and for the discriminator if there is one."""
        networks = [self.model.generator, *filter(None, [self.discriminator])]
        self._rates = training.learning_rates(self.settings, self._normal_footage())
        return [
            training.adam(network, rate, self.settings) for network, rate in zip(networks, self._rates, strict=False)
        ]

    def on_fit_start(self) -> None:
        """Fix the run's length and the frame rate that it learns."""
        self.settings = replace(self.settings, iterations=host.apply_budget(self.trainer, self.settings.iterations))
        if footage := self._normal_footage():
            self.model.frame_rate.fill_(footage.frame_rate or 0)
        is_chosen = self.trainer.precision != "32-true" or host.typed_flag(self.trainer, "trainer.precision")
        self._autocasts = self.settings.mixed_precision and not is_chosen and training.has_bf16(self.device)
        self._compiled = torch.compile(self.model.predict_samples) if self.settings.compile else None
        if self.hparams["preset"] == "paper" and self.device.type == "cpu" and self.trainer.is_global_zero:
            print(training.cpu_time_notice(self.model, self.settings, autocast_enabled=self._autocasts), flush=True)

    def training_step(self, batch: Any, *_: Any, **__: Any) -> dict[str, Tensor]:
        """Step the generator, then the discriminator, on the same predictions."""
        size, targets = len(batch.image), self.settings.targets_per_sample
        optimizers: Any = self.optimizers()
        generator_optimizer, *others = optimizers if isinstance(optimizers, list) else [optimizers]
        training.follow_schedule(self.trainer.optimizers, self._rates, self.global_step, self.settings)

        with self.toggled_optimizer(generator_optimizer):
            with training.autocast(self.device, enabled=self._autocasts):
                samples = training.relit(batch.image, self.settings.light_jitter)
                rehearsal = (self._compiled or self.model.predict_samples)(samples)
                losses = generator_losses(rehearsal, self.discriminator, self.settings)
            self._descend(losses["generator"], generator_optimizer)
        self.model.trained_steps += 1

        if self.discriminator is not None:
            with training.autocast(self.device, enabled=self._autocasts):
                frames = torch.cat([part[:targets].detach() for part in (rehearsal.real, rehearsal.predicted)])
                losses["discriminator"] = discriminator_loss(*self.discriminator(frames.flatten(0, 1)).chunk(2))
            self._descend(losses["discriminator"], host.uncounted(others[0]))

        losses = {f"{name}_loss": loss.detach() for name, loss in losses.items()}
        for name, loss in losses.items():
            self.log(name, loss, prog_bar=name in {"generator_loss", "discriminator_loss"}, batch_size=size)
        return losses

    def _descend(self, loss: Tensor, optimizer: Any) -> None:
        if not loss.isfinite():
            raise UsageError(
                f"The loss is {loss.item()} at iteration {self.global_step + 1}, so training stopped and these weights "
                "were not saved; try a lower --model.learning_rate"
            )
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradients, now unscaled, if the user asked."""
        if self._clipping:
            training.clip_gradients(optimizer, *self._clipping)

    # Scoring

    def calibrate(self) -> bool:
        """Calibrate if the threshold is not these weights' and there is normal video. Return whether it now is."""
        if not self.scorer.is_calibrated and (footage := self._normal_footage()):
            limit = self.trainer.limit_val_batches
            self.scorer.calibrate(footage, limit if isinstance(limit, int) and limit else None)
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
        self._history = History()
        if self.trainer.state.fn != "fit":
            self.on_test_start()

    def on_test_start(self) -> None:
        """Refuse to score without a threshold."""
        self._history = History()
        if not self.calibrate():
            raise self.uncalibrated_error()

    on_predict_start = on_test_start

    def test_step(self, batch: Any, *_: Any, **__: Any) -> Batch:  # type: ignore[override]
        """Score a batch of clips. Beside anomalib's fields it gets ``psnr``, ``raw_score`` and ``prediction``."""
        comparison = self.model.compare_clips(batch.image[:, -CLIP_LENGTH:], self._history)
        scores = self.post_processor(comparison)
        vars(batch).update(psnr=scores.psnr, raw_score=scores.raw_score, prediction=comparison.prediction)
        return batch.update(**as_inference_batch(scores)._asdict())

    def predict_step(self, batch: Any, *_: Any, **__: Any) -> Batch:  # type: ignore[override]
        """Score a batch of clips, as in a test."""
        return self.test_step(batch)

    def validation_step(self, batch: Any, *_: Any, **__: Any) -> Batch:  # type: ignore[override]
        """Log how well held-out normal video is predicted."""
        scored: Any = self.test_step(batch)
        self.log("val_psnr", scored.psnr.mean(), prog_bar=True, batch_size=len(batch.image), sync_dist=True)
        return scored

    # Checkpoints

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a checkpoint without running any code in it, whatever ``Engine.export`` asks for."""
        checkpoints.read_checkpoint(checkpoint_path)
        kwargs["weights_only"] = True
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the weights calibrated, with their settings, and on the CPU so that any machine opens them."""
        super().on_save_checkpoint(checkpoint)
        self.calibrate()
        checkpoint["state_dict"] = self.state_dict()
        checkpoint["hyper_parameters"] = {"preset": self.hparams["preset"]}
        checkpoint.update(checkpoints.on_cpu(checkpoint) | checkpoints.describe(self.settings))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Become the saved model, with the user's other flags applied on top."""
        saved = checkpoints.saved_settings(checkpoint, "The checkpoint")
        if host.is_second_half_of_train() and self.trainer.state.fn != "fit":
            checkpoint["state_dict"] = self.state_dict()
            return
        self.hparams["preset"] = checkpoint["hyper_parameters"]["preset"]
        self._build(checkpoints.overridden(saved, self.overrides))
        checkpoint["state_dict"] = checkpoints.fitted_state(checkpoint["state_dict"], saved, self.settings, self)


host.register(TransAnomaly)
