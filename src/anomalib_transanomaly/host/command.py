"""Setting up the ``anomalib`` command while it makes the model."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from lightning.pytorch import seed_everything

from anomalib_transanomaly.errors import UsageError, VideoError, is_disk_fault

from .calls import command_line, flags_of, is_console_command
from .refusals import check_flags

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


@contextmanager
def constructing() -> Iterator[None]:
    """Wrap the model's construction: check the command's flags, apply its seed, and keep its errors to one line."""
    cli = command_line("instantiate_classes")
    is_command = cli is not None and is_console_command()
    if is_command:
        _report_briefly()
    try:
        if cli is not None:
            check_flags(cli)
            if type(seed := flags_of(cli).get("seed_everything")) is int:  # anomalib parses it and never applies it
                seed_everything(seed, workers=True, verbose=False)
        yield
    except UsageError as error:
        if is_command:  # the parser would bury it in an error of its own
            sys.exit(f"Error: {error}")
        raise


def _report_briefly() -> None:
    for message in _MISLEADING_WARNINGS:
        warnings.filterwarnings("ignore", message)
    print_traceback = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, UsageError | VideoError) or is_disk_fault(error):
            print(f"Error: {error}", file=sys.stderr)
        else:
            print_traceback(kind, error, trace)

    sys.excepthook = report
