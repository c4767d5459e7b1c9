"""``report.html``: one offline page whose size does not grow with the footage."""

import base64
import time
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from anomalib_transanomaly.runtime.result import Event, Result
from anomalib_transanomaly.storage.saving import replacing
from anomalib_transanomaly.video import Frame, Image

from .drawing import annotate
from .sink import Sink
from .summary import ShownEvent, VideoSummary, position, spelled_time

if TYPE_CHECKING:
    import jinja2

MAX_THUMBNAILS = 120
_THUMBNAIL_WIDTH = 320
_REFRESH_S = 5.0


class Report(Sink):
    """Shows the summaries, with pictures of the worst events. It is refreshed as events begin and end.

    Args:
        path: The page.
        videos: The summaries, to which the caller adds.
        model: What the page calls the model.
        threshold: The score above which a frame alarms.
    """

    def __init__(self, path: Path, videos: list[VideoSummary], model: str, threshold: float) -> None:
        self._path = path
        self._videos = videos
        self._model = model
        self._threshold = threshold
        self._in_progress: dict[Event, ShownEvent] = {}
        self._is_stale = False
        self._next_refresh = 0.0

    def add_frame(self, video: VideoSummary, frame: Frame, result: Result | None) -> None:  # noqa: ARG002
        """Write the page, if it lacks an event and has not just been written."""
        if self._is_stale and time.monotonic() > self._next_refresh:
            self.close()

    def update_event(self, video: VideoSummary, event: Event, peak_image: Image | None) -> None:
        """Show an event as it begins and again as it ends, unless the page is full of worse ones."""
        if peak_image is None or (event in self._in_progress and not event.is_over):
            return
        shown = _shown(event, peak_image)
        earlier = self._in_progress.pop(event, None)
        others = (each for each in video.shown if each is not earlier)
        video.shown = sorted([*others, shown], key=lambda each: -each.peak_score)
        self._is_stale = True
        if not event.is_over:
            self._in_progress[event] = shown
        if event.is_over and sum(len(other.shown) for other in self._videos) > MAX_THUMBNAILS:
            min((other.shown for other in self._videos if other.shown), key=lambda each: each[-1].peak_score).pop()

    def close(self) -> None:
        """Write the page, the video with the worst event first."""
        videos = sorted(self._videos, key=lambda video: -video.shown[0].peak_score if video.shown else 0)
        page = _template().render(videos=videos, model=self._model, threshold=self._threshold)
        with replacing(self._path) as staged:
            staged.write_text(page, encoding="utf-8", errors="backslashreplace")
        self._is_stale, self._next_refresh = False, time.monotonic() + _REFRESH_S


def _shown(event: Event, peak_image: Image) -> ShownEvent:
    height, width = peak_image.shape[:2]
    scale = _THUMBNAIL_WIDTH / max(width, height / 4)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    thumbnail = annotate(cv2.resize(peak_image, size, interpolation=cv2.INTER_AREA), event.peak)  # type: ignore[arg-type]
    _, jpeg = cv2.imencode(".jpg", thumbnail[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])
    return ShownEvent(
        span=(position(event.start_s, event.start_frame), position(event.end_s, event.end_frame)),
        when=f"{spelled_time(event.start_s, event.start_frame)} to {spelled_time(event.end_s, event.end_frame)}",
        frames=(event.start_frame, event.end_frame),
        peak_score=event.peak_score,
        jpeg_base64=base64.b64encode(jpeg.tobytes()).decode(),
    )


@cache
def _template() -> "jinja2.Template":
    import jinja2  # not on the way to the first score

    source = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
