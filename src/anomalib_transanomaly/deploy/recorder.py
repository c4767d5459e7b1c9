"""Writing everything that ``transanomaly score`` finds into one folder."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import FileStems, Frame, Image, LiveSource, Source, VideoError, VideoWriter

from .detector import Detector
from .drawing import annotate
from .events import Event
from .report import Report, VideoSummary, clock
from .result import Result
from .tables import EventTable, ScoreTable

logger = logging.getLogger(__name__)

ANNOTATED = "annotated"
_OUTPUTS = ("scores.csv", "events.csv", "report.html", ANNOTATED)
_FOLDER_RATE = 10  # for the annotated copy of frames that have no rate


class Recorder:
    """Scores sources into ``folder``. Leaving its context, for any reason, completes the files."""

    def __init__(self, detector: Detector, model_name: str, folder: Path, *, video: bool, overwrite: bool) -> None:
        if not overwrite and (earlier := [name for name in _OUTPUTS if (folder / name).exists()]):
            raise UsageError(f"{folder}: already holds {earlier[0]}; choose another --output, or add --overwrite true")
        folder.mkdir(parents=True, exist_ok=True)
        self.report = Report(model_name, detector.threshold)
        self._detector = detector
        self._folder = folder
        self._video = video
        self._stems = FileStems()
        self._files = ExitStack()
        self._scores = self._files.enter_context(ScoreTable(folder / "scores.csv"))
        self._events = self._files.enter_context(EventTable(folder / "events.csv"))
        self._files.callback(self.report.write, folder / "report.html")

    def record(self, source: Source, summary: VideoSummary, on_frame: Callable[[], object]) -> None:
        """Score a source, calling ``on_frame`` after each row."""
        event: Event | None = None
        # An image lives as long as its result does, that is, while it can still be an event's peak.
        images: WeakKeyDictionary[Result, Image] = WeakKeyDictionary()

        def finish_event() -> None:
            if event:
                self._events.add(source.name, event)
                self.report.add_event(summary, event, images.get(event.peak))

        frames = self._detector.follow(source)
        with ExitStack() as stack:
            stack.callback(frames.close)
            stack.callback(finish_event)
            copy = _AnnotatedCopy(stack.enter_context(self._open_copy(source))) if self._video else None
            for frame, result in frames:
                verdict = (result.psnr, result.score, result.is_anomalous) if result else None
                self._scores.add(source.name, frame.index, frame.time_s, verdict)
                summary.add(frame, result)
                if result and frame.image is not None:
                    images[result] = frame.image
                if event and event.is_over:
                    finish_event()
                    event = None
                if result and result.event and not event:
                    event = result.event
                    if isinstance(source, LiveSource):
                        logger.warning("%s: event since %s", source.name, clock(event.start_s, event.start_frame))
                if copy:
                    copy.add(frame, result)
                on_frame()

    def _open_copy(self, source: Source) -> VideoWriter:
        path = self._folder / ANNOTATED / f"{self._stems.take(source.name)}.mp4"
        if path.resolve() == Path(source.name).resolve():
            raise VideoError(f"{source.name}: its annotated copy would replace it; choose another --output")
        path.parent.mkdir(exist_ok=True)
        return VideoWriter(path, source.rate or self._detector.frame_rate or _FOLDER_RATE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._files.close()


class _AnnotatedCopy:
    """Writes a picture for every frame. Thinned frames keep the last overlay; missing ones repeat the last picture."""

    def __init__(self, writer: VideoWriter) -> None:
        self._writer = writer
        self._result: Result | None = None
        self._picture: Image | None = None
        self._unwritten: list[float | None] = []

    def add(self, frame: Frame, result: Result | None) -> None:
        if not frame.surplus:
            self._result = result
        if frame.image is not None:
            self._picture = annotate(frame.image, self._result) if self._result else frame.image
        self._unwritten.append(frame.time_s)
        while self._picture is not None and self._unwritten:
            self._writer.write(self._picture, self._unwritten.pop(0))
