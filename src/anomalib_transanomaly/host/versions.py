"""The numbered folders of runs, and the links that lead to the newest."""

import os
import re
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from anomalib_transanomaly.storage.saving import claim_folder

CHECKPOINT = Path("weights", "lightning", "model.ckpt")
_COPY_MARK = ".copy"


def is_version(folder: Path) -> bool:
    """Tell a run's folder by its name."""
    return re.fullmatch(r"v\d+", folder.name) is not None


def versions(runs: Path) -> list[Path]:
    """Return the runs' folders, oldest first."""
    return sorted(filter(is_version, runs.glob("v*")), key=_number)


def claim_version(runs: Path) -> Path:
    """Return a folder that no other run has, nor will have.

    anomalib makes an empty one for each process, and does not say which. Making its ``weights`` folder claims one.
    """
    for empty in reversed(versions(runs)):
        try:
            empty.rmdir()
        except OSError:
            break
    first = max(map(_number, versions(runs)), default=-1) + 1
    return claim_folder(runs / f"v{number}" / "weights" for number in count(first)).parent


def newest(runs: Path) -> Path | None:
    """Return the newest run that has a checkpoint, or else the newest."""
    found = versions(runs)
    return next((run for run in reversed(found) if (run / CHECKPOINT).exists()), found[-1] if found else None)


def refresh_latest(runs: Path) -> None:
    """Make ``latest`` lead to the newest checkpoint. anomalib points it at each run as it starts, by absolute path."""
    if run := newest(runs):
        clear_way(runs / "latest", runs)
        point(runs / "latest", run)


def clear_way(link: Path, runs: Path, inside: Path = Path()) -> None:
    """Remove a real folder that stands where a link belongs. If it is more than a copy, it becomes a run."""
    if link.is_symlink() or not link.is_dir():
        return
    if link.resolve() != link.parent.resolve() / link.name:  # a junction, on Windows
        link.rmdir()
    elif (link / _COPY_MARK).exists() or not any(link.glob("[!.]*")):
        shutil.rmtree(link, ignore_errors=True)
    else:
        shutil.copytree(link, claim_version(runs) / inside, dirs_exist_ok=True)
        shutil.rmtree(link)


def point(link: Path, target: Path) -> None:
    """Make a relative link. Where links cannot be made, copy the models there."""
    link.parent.mkdir(parents=True, exist_ok=True)
    staged = link.with_name(f".{uuid4().hex}")
    try:
        staged.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()), target_is_directory=True)
        staged.replace(link)
    except OSError:
        with suppress(OSError):  # the run's own files are safe, and their path is printed
            staged.unlink(missing_ok=True)
            link.unlink(missing_ok=True)
            link.mkdir()
            (link / _COPY_MARK).write_text(f"A copy of {target.name}, which the next run replaces.\n")
            shutil.copytree(target, link, dirs_exist_ok=True, ignore=shutil.ignore_patterns("test*", "predict*"))


def _number(version: Path) -> int:
    return int(version.name[1:])
