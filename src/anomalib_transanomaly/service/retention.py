"""Keeping the disk bounded. Only files with the names that the service gives are ever deleted."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from anomalib_transanomaly.outputs.journal import JOURNAL_NAME
from anomalib_transanomaly.storage.saving import STAGING_NAME

from .alarms import EVIDENCE_NAME


def delete_old(output: Path, keep_days: float, current_journal: str) -> None:
    """Delete the journals, snapshots and clips that were last written longer ago."""
    journals = [path for path in output.glob("*") if JOURNAL_NAME.fullmatch(path.name) and path.name != current_journal]
    evidence = [path for path in _in_camera_folders(output) if EVIDENCE_NAME.fullmatch(path.name)]
    for path in journals + evidence:
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - keep_days * 86_400:
                path.unlink()


def delete_unfinished(output: Path) -> None:
    """Delete what a killed service was in the middle of writing."""
    for path in (*output.glob("*"), *_in_camera_folders(output)):
        if STAGING_NAME.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)


def _in_camera_folders(output: Path) -> list[Path]:
    return [path for path in output.glob("*/*") if not path.parent.is_symlink()]
