"""A progress bar over the whole run. Lightning's starts again at every epoch, so it never shows the time left."""

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm


class RunProgressBar(TQDMProgressBar):
    """Counts iterations, with the losses and the time left."""

    def on_train_start(self, *_: object) -> None:
        """Start where a resumed run left off."""
        self.train_progress_bar = Tqdm(
            desc="Training",
            initial=self.trainer.global_step,
            total=self.trainer.estimated_stepping_batches,
            disable=self.is_disabled,
            dynamic_ncols=True,
            mininterval=1,
            smoothing=0.05,
        )

    def on_train_epoch_start(self, trainer: Trainer, *_: object) -> None:
        """Keep counting."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Keep counting."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        """Count an iteration."""
        self.train_progress_bar.set_postfix(self.get_metrics(trainer, pl_module), refresh=False)
        self.train_progress_bar.update()

    def init_validation_tqdm(self) -> Tqdm:
        """Show no second bar during training."""
        return Tqdm(disable=True) if self.trainer.state.fn == "fit" else super().init_validation_tqdm()
