"""Copies of the videos with their heat maps, boxes and scores."""

from contextlib import ExitStack
from pathlib import Path

from anomalib_transanomaly.runtime.result import Result
from anomalib_transanomaly.video import Frame, Image, VideoWriter

from .drawing import annotate
from .sink import Sink
from .summary import VideoSummary

_FOLDER_RATE = 10  # for frames that have no rate


class AnnotatedCopies(Sink):
    """Writes a picture for every frame. Thinned frames keep the last overlay; missing ones repeat the last picture."""

    _writer: VideoWriter | None
    _result: Result | None
    _picture: Image | None
    _unwritten: list[float | None]

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open_file = ExitStack()
        self.end_source()

    def add_frame(self, video: VideoSummary, frame: Frame, result: Result | None) -> None:
        """Write the frame, and any before it that had no picture."""
        if video.annotated is None:
            return
        if self._writer is None:
            (path := self._folder / video.annotated).parent.mkdir(exist_ok=True)
            self._writer = self._open_file.enter_context(
                VideoWriter(path, video.rate or _FOLDER_RATE, survive_kill=True)
            )
        if not frame.surplus:
            self._result = result
        if frame.image is not None:
            self._picture = annotate(frame.image, self._result) if self._result else frame.image
        self._unwritten.append(frame.time_s)
        while self._picture is not None and self._unwritten:
            self._writer.write(self._picture, self._unwritten.pop(0))

    def end_source(self) -> None:
        """Complete the copy."""
        self._writer = None
        self._result = None
        self._picture = None
        self._unwritten = []
        self._open_file.close()
