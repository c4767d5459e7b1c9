"""Writing files so that a crash or a full disk never costs the ones from before."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from anomalib_transanomaly.errors import UsageError

PARTIAL = ".partial"
STAGING_NAME = re.compile(r"\.partial\w{8}")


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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make an output folder, and keep other processes out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path := folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise UsageError(f"{folder}: another process is writing there; choose another output") from None
    with held:
        try:
            yield
        finally:
            if os.name == "posix":  # elsewhere the lock removes its own file
                path.unlink(missing_ok=True)


def fingerprint(path: str | Path) -> int | None:
    """Return a number that changes with a file's content, or None if it cannot be read."""
    with suppress(OSError):
        return zlib.crc32(Path(path).read_bytes())
    return None


def claim_folder(candidates: Iterable[Path]) -> Path:
    """Make the first of these folders that does not exist. Processes that ask at the same time get one each."""
    for folder in candidates:
        with suppress(FileExistsError, FileNotFoundError):  # the latter if another process tidied its parent away
            folder.mkdir(parents=True)
            return folder
    raise FileExistsError("every folder is taken")
