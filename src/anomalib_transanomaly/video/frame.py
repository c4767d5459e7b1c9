"""What every source of frames has in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from anomalib_transanomaly.errors import VideoError

Image = NDArray[np.uint8]
"""RGB, (H, W, 3)."""

MAX_PIXELS = 8192 * 8192
_FEWEST_LEVELS = 64


@dataclass(frozen=True)
class Frame:
    """One frame of a source.

    Attributes:
        index: Its 0-based number. Frames that cannot be used keep theirs.
        time_s: The time that a player shows, or None if the source has no rate.
        image: The picture, or None if it is damaged or was dropped to keep up with a live source.
        damage: Why it could not be read.
        after_gap: Time is missing before it.
        surplus: It is left out, to match the model's frame rate or because it repeats the frame before.
        spacing: The time that its clip of five frames spans, over the time that the model learnt.
    """

    index: int
    time_s: float | None
    image: Image | None
    damage: str | None = None
    after_gap: bool = False
    surplus: bool = False
    spacing: float = 1.0

    @property
    def ends_history(self) -> bool:
        """Whether the frames before it are of no use in predicting it, or any later one."""
        return self.after_gap or (self.image is None and not self.surplus)

    @property
    def model_input(self) -> Image | None:
        """The picture, if the model is to see it."""
        return None if self.surplus else self.image


class Source(Protocol):
    """Anything that gives frames in order.

    Attributes:
        name: What results call it. It holds no secret.
        rate: Its frames a second, as measured at its start.
        is_live: It does not wait for its reader.
    """

    name: str
    rate: float | None
    is_live: bool

    def frames(self) -> Iterator[Frame]:
        """Yield every frame."""


class Video(Source, Protocol):
    """A source on disk, which can be read again and in parts."""

    path: Path

    @property
    def estimated_length(self) -> int:
        """The number of frames. It is exact except in a large file with a plausible header."""

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames in a range. Numbers are exact when reading from the start, and estimates otherwise."""

    def glimpses(self, every_s: float, rate: float, *, by_seeking: bool = False) -> Iterator[Frame]:
        """Yield a frame about every so many seconds, with an estimated number. ``rate`` serves a video that has none.

        ``by_seeking`` takes the nearest key frames, which saves decoding those in between.
        """

    def frame_cost(self) -> float:
        """Return roughly the seconds that it takes to pass over a frame, from its size alone."""

    def count_frames(self) -> int:
        """Return the number of frames without relying on a header."""


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turn whatever reading one source raises into a ``VideoError``, so that it costs no other source."""
    try:
        yield
    except VideoError:
        raise
    except Exception as error:  # noqa: BLE001
        cause = getattr(error, "strerror", None) or type(error).__name__  # the full text may hold a URL
        raise VideoError(f"{name}: cannot be read ({cause})") from (None if "://" in name else error)


def check_size(name: str, width: int, height: int) -> None:
    """Refuse frames so large that they are a mistake, before any is decoded."""
    if width * height > MAX_PIXELS:
        raise too_large(name)


def too_large(name: str) -> VideoError:
    """Return the error for such frames."""
    return VideoError(f"{name}: its frames are past the limit of {MAX_PIXELS:,} pixels")


def check_depth(name: str, stored: np.ndarray, shown: Image) -> None:
    """Refuse deep pixels, such as a thermal camera's, whose picture is lost in 8 bits.

    Stretching each source to its own range would give training and scoring different scales.
    """
    levels = len(np.unique(shown))
    if levels < _FEWEST_LEVELS and len(np.unique(stored)) > 2 * levels:
        raise VideoError(
            f"{name}: its {stored.dtype.name} pixels span {np.nanmin(stored):g} to {np.nanmax(stored):g}, which leaves "
            f"{levels} of 256 grey levels. Convert it to 8 bits, with one fixed range for all of this camera's footage"
        )
