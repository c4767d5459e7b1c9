"""What every sink is told, and telling it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from weakref import WeakKeyDictionary

from anomalib_transanomaly.runtime.result import Event, Result
from anomalib_transanomaly.video import Frame, Image

from .summary import VideoSummary, spelled_time

logger = logging.getLogger(__name__)


class Sink:
    """Takes the results of one source after another. A subclass overrides what it needs."""

    def add_frame(self, video: VideoSummary, frame: Frame, result: Result | None) -> None:
        """Take every frame, in order."""

    def update_event(self, video: VideoSummary, event: Event, peak_image: Image | None) -> None:
        """Take an event when it begins, whenever it has grown, and once when it ``is_over``."""

    def end_source(self) -> None:
        """Note that a source has ended, for any reason."""

    def close(self) -> None:
        """Complete the files."""


def feed(
    open_sinks: Callable[[], Sequence[Sink]], video: VideoSummary, frames: Iterable[tuple[Frame, Result | None]]
) -> None:
    """Hand one source's frames and events to the sinks, which are asked for once there is a frame."""
    sinks: Sequence[Sink] = ()
    written: dict[Event, tuple[int, bool]] = {}  # the events in progress, and how far each had got
    # An image lives as long as its result does, that is, while it can still be an event's peak.
    images: WeakKeyDictionary[Result, Image] = WeakKeyDictionary()

    def update(events: Iterable[Event]) -> None:
        for event in events:
            if event not in written:
                _announce(video, event)
            if written.get(event) != (state := (event.end_frame, event.is_over)):
                written[event] = state
                for sink in sinks:
                    sink.update_event(video, event, images.get(event.peak))
            if event.is_over:
                del written[event]

    try:
        for frame, result in frames:
            sinks = sinks or open_sinks()
            video.add(frame, result)
            if result and frame.image is not None and (result.is_anomalous or result.events):
                images[result] = frame.image
            update(dict.fromkeys([*written, *(result.events if result else ())]))
            for sink in sinks:
                sink.add_frame(video, frame, result)
    finally:
        for event in written:
            event.is_over = True
        update(list(written))
        for sink in sinks:
            sink.end_source()


def _announce(video: VideoSummary, event: Event) -> None:
    video.events += 1
    if video.is_live:
        logger.warning("%s: %s event since %s", video.name, event.label, spelled_time(event.start_s, event.start_frame))
