"""One folder for each run, and a checkpoint in it however the run ends."""

import time
from pathlib import Path
from typing import Any

from anomalib.utils.path import create_versioned_dir
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.saving import save_torch

from .command_line import config_saver

_WEIGHTS = Path("weights", "lightning")
_SAVE_EVERY_S = 300
_MAX_SAVING_SHARE = 0.1  # of the training time: each save calibrates


def is_engine_default(callback: object) -> bool:
    """Tell the checkpoint callback that the Engine adds from one that the user gave."""
    return (
        type(callback).__module__ == "anomalib.callbacks.checkpoint"
        and isinstance(callback, ModelCheckpoint)
        and (callback.filename, callback.monitor) == ("model", None)
        and Path(callback.dirpath or "").parts[-2:] == _WEIGHTS.parts
    )


def _enter_run_folder(trainer: Trainer, model_name: str) -> None:
    """Point the Trainer at this run's versioned folder.

    ``Engine.train`` makes that folder after its Trainer and then saves outside it, each process of a distributed run
    makes one of its own, and a test overwrites the configuration of the training before it.
    """
    folder = Path(trainer.default_root_dir)
    is_fit = trainer.state.fn == TrainerFn.FITTING
    if trainer.is_global_zero:
        if is_fit:
            datamodule: Any = trainer.datamodule  # type: ignore[attr-defined]
            latest = folder / model_name / datamodule.name / datamodule.category / "latest"
            folder = latest.resolve() if latest.exists() else folder
            if any((folder / _WEIGHTS).glob("*.ckpt")):
                folder = create_versioned_dir(folder.parent if _is_version(folder) else folder)
            elif trainer.world_size > 1 and _is_version(folder):
                folder = _merge_empty_versions(folder.parent, trainer.world_size)
        elif folder.name == "latest" and not folder.exists():  # a real folder of that name would stop the next run
            folder = create_versioned_dir(folder.parent)
    trainer._default_root_dir = trainer.strategy.broadcast(str(folder))  # type: ignore[attr-defined]
    if not is_fit and (saver := config_saver(trainer)) and not trainer.loggers:
        saver.already_saved = True


def _is_version(folder: Path) -> bool:
    return (folder.parent / "latest").exists() and folder.name.removeprefix("v").isdecimal()


def _merge_empty_versions(parent: Path, processes: int) -> Path:
    versions = sorted(filter(_is_version, parent.glob("v*")), key=lambda version: int(version.name[1:]))
    for version in versions[-processes:]:
        if not any(version.iterdir()):
            version.rmdir()
    return create_versioned_dir(parent)


class RunCheckpoint(ModelCheckpoint):
    """Keeps the newest weights in the run's folder: every few minutes, at the end, and on Ctrl-C or an error.

    The stock callback saves at the end of an epoch, which a run that stops on ``max_steps`` may never reach.
    """

    def __init__(self) -> None:
        super().__init__(filename="model", save_top_k=0)
        self._due = 0.0
        self._saved_step: int | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:  # noqa: ARG002
        """Take the folder that the run has been given."""
        if stage == TrainerFn.FITTING:
            self.dirpath = Path(trainer.default_root_dir) / _WEIGHTS
            self._saved_step = None
            self._due = time.monotonic() + _SAVE_EVERY_S

    def state_dict(self) -> dict[str, Any]:
        """Save nothing: a resumed run has a folder of its own."""
        return {}

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Save if it is time."""
        if (started := time.monotonic()) > self._due:
            self._save(trainer)
            self._due = time.monotonic() + max(_SAVE_EVERY_S, (time.monotonic() - started) / _MAX_SAVING_SHARE)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:  # noqa: ARG002
        """Save while the model is still on its device."""
        self._save(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:  # noqa: ARG002
        """Save even if a resumed run had no step left to make."""
        self._save(trainer)
        self._announce(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Save what was learnt, unless training itself went wrong."""
        if trainer.state.fn != TrainerFn.FITTING:
            return
        is_sound = not isinstance(exception, UsageError) and all(p.isfinite().all() for p in pl_module.parameters())
        if is_sound and trainer.global_step:
            if trainer.is_global_zero:
                print("Training stopped; calibrating and saving the newest weights.", flush=True)
            self._save(trainer)
        self._announce(trainer)

    def _save(self, trainer: Trainer) -> None:
        """Save from the first process alone, with no step that would wait for the others."""
        if trainer.fast_dev_run or self._saved_step == trainer.global_step:  # type: ignore[attr-defined]
            return
        path = Path(self.dirpath or "") / "model.ckpt"
        if trainer.is_global_zero:
            save_torch(trainer._checkpoint_connector.dump_checkpoint(weights_only=False), path)
        self.best_model_path = self.last_model_path = str(path)
        self._saved_step = trainer.global_step

    def _announce(self, trainer: Trainer) -> None:
        if trainer.is_global_zero and self._saved_step is not None:
            print(f"Checkpoint after {self._saved_step} iterations: {self.best_model_path}", flush=True)


class RunFolder(Callback):
    """Enters the run's folder before any other callback writes, once all processes have started."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:  # noqa: ARG002
        """Enter it."""
        _enter_run_folder(trainer, type(pl_module).__name__)
