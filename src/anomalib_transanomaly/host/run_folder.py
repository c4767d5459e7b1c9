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
        data = trainer.datamodule  # type: ignore[attr-defined]
        runs = results_root(trainer).resolve() / type(pl_module).__name__
        folder = runs = runs / data.name / data.category if data else runs
        if trainer.is_global_zero and stage == TrainerFn.FITTING:
            folder = self._trained = claim_version(runs)
            refresh_latest(runs)
        elif trainer.is_global_zero and stage != TrainerFn.VALIDATING:
            is_own = self._trained is not None and self._trained.parent == runs
            folder = (self._trained if is_own else newest(runs)) or runs / "v0"
        if stage != TrainerFn.VALIDATING:
            trainer._default_root_dir = trainer.strategy.broadcast(str(folder))  # type: ignore[attr-defined]
        if saver := config_saver(trainer):  # a test must not overwrite the configuration of the training before it
            saver.already_saved = stage != TrainerFn.FITTING and (saver.already_saved or not trainer.loggers)
