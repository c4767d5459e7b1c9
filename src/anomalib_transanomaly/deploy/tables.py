"""``scores.csv`` and ``events.csv``."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from .events import Event


class _Table:
    """A CSV file whose rows reach the disk whole, one by one."""

    columns: Sequence[str]

    def __init__(self, path: Path) -> None:
        self._file = path.open("w", buffering=1, encoding="utf-8", errors="backslashreplace", newline="")
        self._writer = csv.writer(self._file, lineterminator="\n")
        self._writer.writerow(self.columns)

    def _write(self, video: str, *cells: object) -> None:
        # "./=1+1.mp4" is the same path, and a spreadsheet does not run it.
        is_formula = video.lstrip().startswith(("=", "+", "-", "@"))
        self._writer.writerow([f"./{video}" if is_formula else video, *cells])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


class ScoreTable(_Table):
    """A row for every frame."""

    columns = ("video", "frame", "time_s", "psnr", "score", "is_anomalous")

    def add(self, video: str, frame: int, time_s: float | None, verdict: tuple[float, float, bool] | None) -> None:
        """Write a frame with its PSNR, score and alarm, if it has them."""
        cells = (None,) * 3 if verdict is None else (*verdict[:2], int(verdict[2]))
        self._write(video, frame, time_s, *cells)


class EventTable(_Table):
    """A row for every event."""

    columns = (
        *("video", "start_frame", "end_frame", "start_s", "end_s"),
        *("peak_frame", "peak_score", "x1", "y1", "x2", "y2"),
    )

    def add(self, video: str, event: Event) -> None:
        """Write a finished event."""
        interval = (event.start_frame, event.end_frame, event.start_s, event.end_s)
        self._write(video, *interval, event.peak.frame, event.peak_score, *event.box)
