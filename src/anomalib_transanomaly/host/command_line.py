"""What the user asked for, where anomalib does not pass it on."""

import errno
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.cli import SaveConfigCallback

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import VideoError

# Advice about loaders and epochs that is right for other models and wrong for this one.
_MISLEADING_WARNINGS = (
    r"`max_epochs` was not set",
    r".*does not have many workers",
    r"Your `IterableDataset` has `__len__` defined",
    r"You're resuming from a checkpoint that ended before the epoch ended",
    r"Total length of `\w+` across ranks is zero",
    r".*'pin_memory' argument is set as true",
    r".*isinstance\(treespec, LeafSpec\)",
)
_DISK_FAULTS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _caller(qualified_name: str) -> FrameType | None:
    """Return the frame of an anomalib function that is calling us."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_qualname == qualified_name and frame.f_globals["__name__"].startswith("anomalib."):
            return frame
    return None


def config_saver(trainer: Trainer) -> SaveConfigCallback | None:
    """Return the callback that holds the command line, if there was one."""
    return next((each for each in trainer.callbacks if isinstance(each, SaveConfigCallback)), None)  # type: ignore[attr-defined]


def typed_flag(trainer: Trainer, name: str) -> Any:
    """Return a flag's value. The Trainer cannot tell one from its default, and ``--seed_everything`` is dropped."""
    saver = config_saver(trainer)
    return saver.config.get(name) if saver else None


def is_second_half_of_train() -> bool:
    """``Engine.train`` hands its ``ckpt_path`` to the test too, which would then score the weights from before."""
    return _caller("Engine.train") is not None


def export_call() -> dict[str, Any]:
    """Return ``Engine.export``'s arguments: it drops the model's flags, and the data for all but OpenVINO."""
    frame = _caller("Engine.export")
    return dict(frame.f_locals) if frame else {}


@contextmanager
def brief_errors() -> Iterator[None]:
    """Make the ``anomalib`` command report a user's mistake in one line, here and from now on, not in pages."""
    if _caller("AnomalibCLI.instantiate_classes") is None or _caller("main") is None:
        yield
        return
    for message in _MISLEADING_WARNINGS:
        warnings.filterwarnings("ignore", message)
    print_traceback = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, UsageError | VideoError) or (isinstance(error, OSError) and error.errno in _DISK_FAULTS):
            print(f"Error: {error}", file=sys.stderr)
        else:
            print_traceback(kind, error, trace)

    sys.excepthook = report
    try:
        yield
    except UsageError as error:  # the parser would bury it in an error of its own
        sys.exit(f"Error: {error}")
