"""Handing everything that ``transanomaly score`` finds to the sinks of one folder."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

from filelock import FileLock, Timeout

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.runtime.result import Event, Result
from anomalib_transanomaly.video import Frame, Image

from .annotated import AnnotatedCopies
from .report import Report
from .sink import Sink
from .summary import VideoSummary, spelled_time
from .tables import EventTable, ScoreTable

logger = logging.getLogger(__name__)

ANNOTATED, REPORT = "annotated", "report.html"
_SCORES, _EVENTS = "scores.csv", "events.csv"


class Recorder:
    """Owns an output folder. Earlier results in it stay until there is a frame to write.

    Leaving its context, for any reason, completes the files.

    Attributes:
        videos: A summary of each source, to which the caller adds.
    """

    def __init__(self, folder: Path, model_name: str, threshold: float, *, video: bool, overwrite: bool) -> None:
        self.videos: list[VideoSummary] = []
        self.sinks: list[Sink] = []
        self._folder = folder
        self._report = Report(folder / REPORT, self.videos, model_name, threshold)
        self._video = video
        self._to_close = ExitStack()
        self._lock()
        named = [folder / name for name in (_SCORES, _EVENTS, REPORT)]
        self._earlier = [path for path in (*named, *folder.glob(f"{ANNOTATED}/*.mp4")) if path.exists()]
        if self._earlier and not overwrite:
            self._to_close.close()
            name = self._earlier[0].relative_to(folder)
            raise UsageError(f"{folder}: already holds {name}; choose another --output, or add --overwrite true")

    def record(self, video: VideoSummary, frames: Iterable[tuple[Frame, Result | None]]) -> None:
        """Write one source's frames and events."""
        written: dict[Event, tuple[int, bool]] = {}  # the events in progress, and how far each had got
        # An image lives as long as its result does, that is, while it can still be an event's peak.
        images: WeakKeyDictionary[Result, Image] = WeakKeyDictionary()

        def update(events: Iterable[Event]) -> None:
            for event in events:
                if event not in written:
                    self._announce(video, event)
                if written.get(event) != (state := (event.end_frame, event.is_over)):
                    written[event] = state
                    for sink in self.sinks:
                        sink.update_event(video, event, images.get(event.peak))
                if event.is_over:
                    del written[event]

        try:
            for frame, result in frames:
                self.sinks = self.sinks or self._open_sinks()
                video.add(frame, result)
                if result and frame.image is not None and (result.is_anomalous or result.events):
                    images[result] = frame.image
                update(dict.fromkeys([*written, *(result.events if result else ())]))
                for sink in self.sinks:
                    sink.add_frame(video, frame, result)
        finally:
            for event in written:
                event.is_over = True
            update(list(written))
            for sink in self.sinks:
                sink.end_source()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._to_close:
            if self.videos and not (self.sinks or self._earlier):  # the report says what went wrong
                self.sinks = self._open_sinks()

    def _lock(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / ".lock"
        try:
            self._to_close.enter_context(FileLock(path, blocking=False))
        except Timeout:
            raise UsageError(f"{self._folder}: another process is writing there; choose another --output") from None
        if os.name == "posix":  # elsewhere the lock removes its own file
            self._to_close.callback(path.unlink, missing_ok=True)

    def _open_sinks(self) -> list[Sink]:
        for path in self._earlier:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it stays if the user keeps other files in it
            (self._folder / ANNOTATED).rmdir()
        sinks = [ScoreTable(self._folder / _SCORES), EventTable(self._folder / _EVENTS), self._report]
        sinks += [AnnotatedCopies(self._folder / ANNOTATED)] if self._video else []
        for sink in sinks:
            self._to_close.callback(sink.close)
        return sinks

    @staticmethod
    def _announce(video: VideoSummary, event: Event) -> None:
        video.events += 1
        if video.is_live:
            logger.warning(
                "%s: %s event since %s", video.name, event.label, spelled_time(event.start_s, event.start_frame)
            )
