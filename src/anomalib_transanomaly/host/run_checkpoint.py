"""A checkpoint in the run's folder, however the run ends."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.console import say
from anomalib_transanomaly.storage import checkpoint

from .versions import CHECKPOINT, refresh_latest

_SAVE_EVERY_S = 300
_MAX_SAVING_SHARE = 0.1  # of the training time: each save calibrates


def is_engine_default(callback: object) -> bool:
    """Tell the checkpoint callback that the Engine adds from one that the user gave."""
    return (
        type(callback).__module__ == "anomalib.callbacks.checkpoint"
        and isinstance(callback, ModelCheckpoint)
        and (callback.filename, callback.monitor) == ("model", None)
        and Path(callback.dirpath or "").parts[-2:] == CHECKPOINT.parent.parts
    )


class RunCheckpoint(ModelCheckpoint):
    """Keeps the newest weights in the run's folder: every few minutes, at the end, and on a signal or an error.

    The stock callback saves at the end of an epoch, which a run that stops on ``max_steps`` may never reach.
    """

    def __init__(self) -> None:
        super().__init__(filename="model", save_top_k=0)
        self._due = 0.0
        self._saved_step: int | None = None
        self._is_training = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:  # noqa: ARG002
        """Take the folder that the run has been given."""
        self._is_training = False
        if stage == TrainerFn.FITTING:
            self.dirpath = Path(trainer.default_root_dir) / CHECKPOINT.parent
            self._saved_step = None
            self._due = time.monotonic() + _SAVE_EVERY_S

    def state_dict(self) -> dict[str, Any]:
        """Save nothing: a resumed run has a folder of its own."""
        return {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:  # noqa: ARG002
        """From here on there is something to lose."""
        self._is_training = True
        _swap_hangup_handler(signal.SIG_DFL, _terminate)

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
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
        self._finish(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Save what was learnt, unless training itself went wrong."""
        if not self._is_training:
            return
        is_sound = not isinstance(exception, UsageError) and all(p.isfinite().all() for p in pl_module.parameters())
        if is_sound and trainer.global_step:
            if trainer.is_global_zero:
                say("Training stopped; calibrating and saving the newest weights.")
            self._save(trainer)
        self._finish(trainer)

    def _save(self, trainer: Trainer) -> None:
        """Save from the first process alone, with no step that would wait for the others."""
        if trainer.fast_dev_run or self._saved_step == trainer.global_step:  # type: ignore[attr-defined]
            return
        run = Path(trainer.default_root_dir)
        if trainer.is_global_zero:
            content = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
            checkpoint.write_checkpoint(content, run / CHECKPOINT)
            refresh_latest(run.parent)
        self.best_model_path = self.last_model_path = str(run / CHECKPOINT)
        vars(trainer.lightning_module)["saved_as"] = run / CHECKPOINT
        self._saved_step = trainer.global_step

    def _finish(self, trainer: Trainer) -> None:
        self._is_training = False
        _swap_hangup_handler(_terminate, signal.SIG_DFL)
        if trainer.is_global_zero and self._saved_step is not None:
            say(f"Checkpoint after {self._saved_step} iterations: {self.best_model_path}")


def _terminate(*_: object) -> None:
    """A closed terminal ends training as SIGTERM does, which Lightning handles."""
    signal.raise_signal(signal.SIGTERM)


def _swap_hangup_handler(old: object, new: "signal._HANDLER") -> None:
    can_be_set = hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread()
    if can_be_set and signal.getsignal(signal.SIGHUP) == old:  # under nohup it stays ignored
        signal.signal(signal.SIGHUP, new)
