"""Which sources of an output folder are finished, so that a stopped run can go on."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from anomalib_transanomaly.errors import UsageError

from .summary import VideoSummary


class Entry(NamedTuple):
    """A finished source, what its file was like, and the sizes of the tables after it."""

    summary: VideoSummary
    stamp: list[int] | None
    sizes: list[int]


def stamp_of(name: str) -> list[int] | None:
    """Return what changes when a recording does."""
    try:
        found = Path(name).stat()
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns]


class Progress:
    """A line of the run's settings, and then one for each finished source.

    Args:
        path: The file.
        settings: Whatever decides the results, in JSON's types.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self._settings = path, settings

    def read(self) -> list[Entry]:
        """Return the finished sources.

        Raises:
            UsageError: If they were scored with other settings.
        """
        lines = self.path.read_bytes().split(b"\n")[:-1]  # a kill may have torn the last one
        settings, *entries = [json.loads(line) for line in lines] or [self._settings]
        if name := next((name for name, value in self._settings.items() if settings.get(name) != value), None):
            raise UsageError(f"{self.path.parent}: was scored with another {name}; --resume needs the same one")
        return [Entry(VideoSummary.from_plain(summary), stamp, sizes) for summary, stamp, sizes in entries]

    def start(self, kept: int) -> None:
        """Begin the file, or keep its first entries."""
        lines = self.path.read_bytes().split(b"\n")[: kept + 1] if kept else []
        if lines:
            os.truncate(self.path, sum(len(line) + 1 for line in lines))
        else:
            self.path.write_text(json.dumps(self._settings) + "\n")

    def add(self, summary: VideoSummary, sizes: list[int]) -> None:
        """Note a finished source."""
        with self.path.open("a") as file:
            file.write(json.dumps([asdict(summary), stamp_of(summary.name), sizes]) + "\n")
