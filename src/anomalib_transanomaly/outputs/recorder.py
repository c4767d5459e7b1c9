"""The output folder of ``transanomaly score``."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.runtime.result import Result
from anomalib_transanomaly.storage.saving import locked
from anomalib_transanomaly.video import Frame

from .annotated import AnnotatedCopies
from .pages import REPORT
from .progress import Entry, Progress, stamp_of
from .report import Report
from .sink import Sink, feed
from .summary import VideoSummary
from .tables import EventTable, ScoreTable

ANNOTATED = "annotated"
_SCORES, _EVENTS, _PROGRESS = "scores.csv", "events.csv", ".finished.jsonl"


class Part(NamedTuple):
    """The results of a source that was scored elsewhere, with its rows of both tables."""

    summary: VideoSummary
    scores: bytes
    events: bytes


class Recorder:
    """Owns an output folder. Earlier results in it stay until there is a frame to write.

    Leaving its context, for any reason, completes the files.

    Args:
        folder: Where to write.
        model_name: What the report calls the model.
        settings: Whatever decides the results, ``threshold`` among them.
        overwrite: Replace earlier results.
        resume: Keep the sources that an earlier run finished.

    Attributes:
        videos: A summary of each source.
    """

    def __init__(
        self, folder: Path, model_name: str, settings: dict[str, Any], *, overwrite: bool, resume: bool
    ) -> None:
        self.videos: list[VideoSummary] = []
        self.sinks: list[Sink] = []
        self._folder = folder
        self._report = Report(folder / REPORT, self.videos, model_name, settings["threshold"])
        self._progress = Progress(folder / _PROGRESS, settings)
        with ExitStack() as stack:
            stack.enter_context(locked(folder))
            named = [folder / name for name in (_SCORES, _EVENTS, REPORT)]
            self._earlier = [path for path in (*named, *folder.glob(f"{ANNOTATED}/*.mp4")) if path.exists()]
            self._kept: list[Entry] = []
            if resume and self._progress.path.exists():
                self._kept, self._earlier = list(takewhile(self._still_holds, self._progress.read())), []
            if self._earlier and not overwrite:
                name = self._earlier[0].relative_to(folder)
                can_resume = ", or --resume true" if self._progress.path.exists() else ""
                raise UsageError(
                    f"{folder}: already holds {name}; choose another --output, or add --overwrite true{can_resume}"
                )
            self._to_close = stack.pop_all()
        # One that could not be opened is tried again.
        self.videos += [entry.summary for entry in self._kept if entry.summary.frames]
        self._unclaimed = Counter(video.name for video in self.videos)
        self._report.keep_worst()

    def claim(self, video: VideoSummary) -> bool:
        """Tell whether an earlier run has finished this source."""
        self._unclaimed[video.name] -= 1
        return self._unclaimed[video.name] >= 0

    def record(self, video: VideoSummary, frames: Iterable[tuple[Frame, Result | None]]) -> None:
        """Write one source's frames and events."""
        feed(self._opened_sinks, video, frames)

    def add(self, part: Part) -> None:
        """Write a source that was scored elsewhere."""
        self.videos.append(part.summary)
        if part.summary.frames:
            self._opened_sinks()
            for table, rows in zip(self._tables, (part.scores, part.events), strict=True):
                table.add_rows(rows)
            self._report.add_finished()
        self.note_finished(part.summary)

    def note_finished(self, video: VideoSummary) -> None:
        """Make sure that a resumed run does not score this source again."""
        if video.frames and not video.is_live:
            self._progress.add(video, [table.sync() for table in self._tables])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._to_close:
            if self.videos and not self._earlier:  # the report says what went wrong
                self._opened_sinks()

    def _still_holds(self, entry: Entry) -> bool:
        """Tell whether a source's rows are all there, and its file is as it was or has since been deleted."""
        tables = (self._folder / name for name in (_SCORES, _EVENTS))
        is_whole = all(
            path.exists() and path.stat().st_size >= size for path, size in zip(tables, entry.sizes, strict=True)
        )
        return is_whole and stamp_of(entry.summary.name) in (None, entry.stamp)

    def _opened_sinks(self) -> list[Sink]:
        if not self.sinks:
            self.remove_earlier()
            sizes = self._kept[-1].sizes if self._kept else [None, None]
            self._progress.start(len(self._kept))
            self._tables = ScoreTable(self._folder / _SCORES, sizes[0]), EventTable(self._folder / _EVENTS, sizes[1])
            self.sinks = [*self._tables, self._report, AnnotatedCopies(self._folder)]
            for sink in self.sinks:
                self._to_close.callback(sink.close)
        return self.sinks

    def remove_earlier(self) -> None:
        """Delete the results that are to be replaced."""
        while self._earlier:
            self._earlier.pop().unlink(missing_ok=True)
            with suppress(OSError):  # it stays if it holds anything else
                (self._folder / ANNOTATED).rmdir()
