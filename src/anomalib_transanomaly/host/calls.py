"""What the user asked anomalib for, where it does not pass that on: read from the callers on the stack.

Callers are recognised by their code, which is looked up by name. If anomalib renames one, the lookup fails loudly.
"""

import inspect
import sys
import traceback
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.cli import SaveConfigCallback

if TYPE_CHECKING:
    from anomalib.cli.cli import AnomalibCLI

_ENGINE_METHODS = ("fit", "train", "validate", "test", "predict", "export")


def _locals_of(module: str, function: str) -> dict[str, Any] | None:
    if module not in sys.modules:
        return None
    code = inspect.unwrap(attrgetter(function)(sys.modules[module])).__code__
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((dict(frame.f_locals) for frame in frames if frame.f_code is code), None)


def engine_arguments(method: str) -> dict[str, Any] | None:
    """Return the local variables of this method of anomalib's ``Engine``, if it is calling us."""
    return _locals_of("anomalib.engine", f"Engine.{method}")


def engine_call() -> tuple[str, dict[str, Any]] | None:
    """Return the ``Engine`` method that is calling us, and its arguments."""
    return next(((name, found) for name in _ENGINE_METHODS if (found := engine_arguments(name))), None)


def command_line(stage: str = "_run_subcommand") -> "AnomalibCLI | None":
    """Return anomalib's ``AnomalibCLI``, if it is calling us from this method."""
    return (_locals_of("anomalib.cli.cli", f"AnomalibCLI.{stage}") or {}).get("self")


def is_console_command() -> bool:
    """Tell whether the process is the ``anomalib`` command, not a program that uses its parser."""
    return _locals_of("anomalib.cli.cli", "main") is not None


def config_saver(trainer: Trainer) -> SaveConfigCallback | None:
    """Return the callback that holds the command line or the config file, if there was one."""
    return next((each for each in trainer.callbacks if isinstance(each, SaveConfigCallback)), None)  # type: ignore[attr-defined]


def is_given(trainer: Trainer, flag: str) -> bool:
    """Tell whether the user set one of the Trainer's arguments, which it cannot tell from its default."""
    if call := engine_call():
        return call[1]["self"]._cache.args.get(flag) is not None
    saver = config_saver(trainer)  # a spawned process has no Engine
    return saver is not None and saver.config.get(f"trainer.{flag}") is not None


def flags_of(cli: "AnomalibCLI") -> Namespace:
    """Return the flags of the subcommand that an ``AnomalibCLI`` runs."""
    return cli.config[cli.subcommand]
