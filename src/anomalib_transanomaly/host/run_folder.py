"""One folder for each run."""

from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

from .calls import config_saver
from .versions import claim_version, newest, refresh_latest


def results_root(trainer: Trainer) -> Path:
    """Return the results folder that the user chose. The Trainer's own is moved into each run's."""
    return vars(trainer).setdefault("transanomaly_root", Path(trainer.default_root_dir))


class RunFolder(Callback):
    """Enters the run's folder before any other callback writes, once all processes have started."""

    def __init__(self) -> None:
        self._trained: Path | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Take a new folder for a training, and that of the newest one for a test."""
        if stage != TrainerFn.VALIDATING:  # which writes nothing
            folder = str(self._choose(trainer, pl_module, stage)) if trainer.is_global_zero else ""
            trainer._default_root_dir = trainer.strategy.broadcast(folder)  # type: ignore[attr-defined]
        if saver := config_saver(trainer):  # a test must not overwrite the configuration of the training before it
            saver.already_saved = stage != TrainerFn.FITTING and (saver.already_saved or not trainer.loggers)

    def _choose(self, trainer: Trainer, model: LightningModule, stage: str) -> Path:
        runs = results_root(trainer).resolve() / type(model).__name__
        if data := trainer.datamodule:  # type: ignore[attr-defined]
            runs = runs / data.name / data.category
        if stage == TrainerFn.FITTING:
            self._trained = claim_version(runs)
            refresh_latest(runs)
        if self._trained and self._trained.parent == runs:
            return self._trained
        return newest(runs) or runs / "v0"
