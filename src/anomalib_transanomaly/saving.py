"""Writing model files so that a crash or a full disk never costs the ones from before."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from .errors import UsageError

_PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield where to write ``path`` and any siblings. They take their places only once all are wholly on disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=_PARTIAL, dir=path.parent) as folder:
            yield Path(folder, path.name)
            written = list(Path(folder).iterdir())
            for each in written:
                with each.open("r+b") as file:
                    os.fsync(file.fileno())
            for each in written:
                each.replace(path.with_name(each.name.removesuffix(_PARTIAL)))
    except (OSError, RuntimeError) as error:  # torch and OpenVINO report a full disk as the latter
        cause = next((each for each in (error, error.__context__) if isinstance(each, OSError)), None)
        reason = cause.strerror if cause else "writing failed; the disk may be full"
        raise UsageError(f"{path}: cannot be saved ({reason})") from error


def save_torch(content: object, path: Path) -> None:
    """Write a torch file. What a kill leaves of it is not named like one."""
    with replacing(path) as staged, staged.with_name(path.name + _PARTIAL).open("wb") as file:
        torch.save(content, file)
