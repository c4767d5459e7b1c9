"""Writing files so that a crash or a full disk never costs the ones from before."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from anomalib_transanomaly.errors import UsageError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield where to write ``path`` and any siblings. They take their places only once all are wholly on disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as folder:
            yield Path(folder, path.name)
            written = list(Path(folder).iterdir())
            for each in written:
                with each.open("r+b") as file:
                    os.fsync(file.fileno())
            for each in written:
                each.replace(path.with_name(each.name.removesuffix(PARTIAL)))
    except (OSError, RuntimeError) as error:  # torch and OpenVINO report a full disk as the latter
        cause = next((each for each in (error, error.__context__) if isinstance(each, OSError)), None)
        reason = cause.strerror if cause else "writing failed; the disk may be full"
        raise UsageError(f"{path}: cannot be saved ({reason})") from error


def claim_folder(candidates: Iterable[Path]) -> Path:
    """Make the first of these folders that does not exist. Processes that ask at the same time get one each."""
    for folder in candidates:
        with suppress(FileExistsError, FileNotFoundError):  # the latter if another process tidied its parent away
            folder.mkdir(parents=True)
            return folder
    raise FileExistsError("every folder is taken")
