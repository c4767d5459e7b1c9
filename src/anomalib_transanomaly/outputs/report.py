"""``report.html``: one offline page whose size does not grow with the footage."""

import base64
import time
from pathlib import Path

from anomalib_transanomaly.runtime.result import Event, Result
from anomalib_transanomaly.video import Frame, Image

from .drawing import at_most, jpeg
from .pages import write_page
from .sink import Sink
from .summary import ShownEvent, VideoSummary, position, spelled_time

MAX_THUMBNAILS = 120
_MAX_SOURCES = 200
_PICTURE_WIDTH = 640
_REFRESH_S = 5.0


class Pictures(Sink):
    """Keeps pictures of the worst events in the summaries, to which the caller adds."""

    def __init__(self, videos: list[VideoSummary]) -> None:
        self._videos = videos
        self._in_progress: dict[Event, ShownEvent] = {}
        self._is_stale = False

    def update_event(self, video: VideoSummary, event: Event, peak_image: Image | None) -> None:
        """Show an event as it begins and again as it ends, unless the page is full of worse ones."""
        if peak_image is None or (event in self._in_progress and not event.is_over):
            return
        shown, earlier = _shown(event, peak_image), self._in_progress.pop(event, None)
        others = (each for each in video.shown if each is not earlier)
        video.shown, self._is_stale = sorted([*others, shown], key=lambda each: -each.peak_score), True
        if event.is_over:
            self.keep_worst()
        else:
            self._in_progress[event] = shown

    def keep_worst(self) -> None:
        """Drop the pictures for which the page has no room."""
        showing = [video.shown for video in self._videos if video.shown]
        for _ in range(sum(map(len, showing)) - MAX_THUMBNAILS):
            min(filter(None, showing), key=lambda each: each[-1].peak_score).pop()


class Report(Pictures):
    """Shows the summaries. It is refreshed as events begin and end.

    Args:
        path: The page.
        videos: The summaries, to which the caller adds.
        model: What the page calls the model.
        threshold: The score above which a frame alarms.
    """

    def __init__(self, path: Path, videos: list[VideoSummary], model: str, threshold: float) -> None:
        super().__init__(videos)
        self._path, self._model, self._threshold = path, model, threshold
        self._next_refresh = 0.0

    def add_frame(self, video: VideoSummary, frame: Frame, result: Result | None) -> None:  # noqa: ARG002
        """Refresh the page, if that is due."""
        self._refresh()

    def add_finished(self) -> None:
        """Show the last summary, which was made elsewhere."""
        if self._videos[-1].shown:
            self.keep_worst()
        self._is_stale = True
        self._refresh()

    def close(self) -> None:
        """Write the page: the video with the worst event first, and after those with events the ones that failed."""
        videos = sorted(
            self._videos, key=lambda each: (-each.shown[0].peak_score if each.shown else 0, not each.problem)
        )
        values = {"videos": videos, "most": _MAX_SOURCES, "model": self._model, "threshold": self._threshold}
        write_page(self._path, "score.html.jinja", **values)
        self._is_stale, self._next_refresh = False, time.monotonic() + _REFRESH_S

    def _refresh(self) -> None:
        if self._is_stale and time.monotonic() > self._next_refresh:
            self.close()


def _shown(event: Event, peak_image: Image) -> ShownEvent:
    return ShownEvent(
        span=(position(event.start_s, event.start_frame), position(event.end_s, event.end_frame)),
        when=f"{spelled_time(event.start_s, event.start_frame)} to {spelled_time(event.end_s, event.end_frame)}",
        frames=(event.start_frame, event.end_frame),
        kind=event.kind,
        reason=event.reason,
        peak_score=event.peak_score,
        box=event.box,
        size=event.peak.size,
        jpeg_base64=base64.b64encode(jpeg(at_most(peak_image, _PICTURE_WIDTH))).decode(),
    )
