"""What every sink is told."""

from anomalib_transanomaly.runtime.result import Event, Result
from anomalib_transanomaly.video import Frame, Image

from .summary import VideoSummary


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
