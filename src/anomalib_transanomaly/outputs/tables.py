"""``scores.csv`` and ``events.csv``."""

import csv
import os
from collections.abc import Sequence
from io import StringIO
from pathlib import Path

from anomalib_transanomaly.runtime.result import Event, Result
from anomalib_transanomaly.video import Frame, Image

from .sink import Sink
from .summary import VideoSummary


class _Table(Sink):
    """A CSV file whose rows reach the disk whole, one by one.

    Args:
        path: The file.
        kept: How many of its bytes to keep. Without this it starts anew, with its header.
    """

    columns: Sequence[str]

    def __init__(self, path: Path, kept: int | None = None) -> None:
        self._file = path.open("r+b" if kept else "wb")
        if kept:
            self._file.truncate(self._file.seek(kept))
        elif kept is None:
            self._write(_line(*self.columns))

    def add_rows(self, rows: bytes) -> None:
        """Append the rows of another such table."""
        self._file.seek(0, os.SEEK_END)
        self._write(rows)

    def sync(self) -> int:
        """Return its size, once that much would outlast a power cut."""
        os.fsync(self._file.fileno())
        return self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _write(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()


def _line(first: str, *cells: object) -> bytes:
    # "./=1+1.mp4" is the same path, and a spreadsheet does not run it.
    is_formula = first.lstrip().startswith(("=", "+", "-", "@"))
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerow([f"./{first}" if is_formula else first, *cells])
    return text.getvalue().encode(errors="backslashreplace")


class ScoreTable(_Table):
    """A row for every frame."""

    columns = ("video", "frame", "time_s", "psnr", "score", "is_anomalous")

    def add_frame(self, video: VideoSummary, frame: Frame, result: Result | None) -> None:
        """Write the frame's row."""
        scores = (result.psnr, result.score, result.is_anomalous) if result else None
        self.write_row(video.name, frame.index, frame.time_s, scores)

    def write_row(self, video: str, frame: int, time_s: float | None, scores: tuple[float, float, bool] | None) -> None:
        """Write a frame with its PSNR, score and alarm, if it has them."""
        cells = (None,) * 3 if scores is None else (*scores[:2], int(scores[2]))
        self._write(_line(video, frame, time_s, *cells))


class EventTable(_Table):
    """A row for every event, as it begins. It is rewritten as its event grows, so that not even a kill loses it."""

    columns = (
        *("video", "start_frame", "end_frame", "start_s", "end_s"),
        *("peak_frame", "peak_score", "x1", "y1", "x2", "y2", "id", "kind", "reason"),
    )

    def __init__(self, path: Path, kept: int | None = None) -> None:
        super().__init__(path, kept)
        self._tail_start = 0
        self._tail: dict[Event, bytes] = {}  # the rows from the oldest event in progress on
        self._ended: set[Event] = set()

    def update_event(self, video: VideoSummary, event: Event, peak_image: Image | None) -> None:  # noqa: ARG002
        """Write the event as it stands."""
        if not self._tail:
            self._tail_start = self._file.seek(0, os.SEEK_END)
        interval = (event.start_frame, event.end_frame, event.start_s, event.end_s)
        peak = (event.peak.frame, event.peak_score, *event.box)
        self._tail[event] = _line(video.name, *interval, *peak, event.id, event.kind, event.reason)
        rows, old_length = b"".join(self._tail.values()), self._file.seek(0, os.SEEK_END) - self._tail_start
        self._file.seek(self._tail_start)
        self._write(rows.ljust(old_length, b"\n"))  # until it is cut off, the rest of a longer row is blank lines
        self._file.truncate(self._tail_start + len(rows))
        if event.is_over:
            self._ended.add(event)
        while self._tail and (oldest := next(iter(self._tail))) in self._ended:
            self._ended.remove(oldest)
            self._tail_start += len(self._tail.pop(oldest))
