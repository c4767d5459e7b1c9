"""What every source of frames has in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""RGB, (H, W, 3)."""

MAX_PIXELS = 8192 * 8192


class VideoError(ValueError):
    """Footage cannot be used. The message is one line that names it and the cause."""


@dataclass(frozen=True)
class Frame:
    """One frame of a source.

    Attributes:
        index: Its 0-based number. Frames that cannot be used keep theirs.
        time_s: The time that a player shows, or None in a frame folder.
        image: The picture, or None if it is damaged or was dropped to keep up with a live source.
        damage: Why it could not be read.
        after_gap: Time is missing before it, so that earlier frames cannot predict it.
        surplus: It is left out to thin the source to a model's frame rate.
    """

    index: int
    time_s: float | None
    image: Image | None
    damage: str | None = None
    after_gap: bool = False
    surplus: bool = False


class Source(Protocol):
    """Anything that gives frames in order."""

    name: str
    rate: float | None

    def frames(self) -> Iterator[Frame]:
        """Yield every frame."""


class Video(Source, Protocol):
    """A source on disk, which can be read again and in parts."""

    path: Path
    estimated_length: int

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames in a range. Numbers are exact when reading from the start, and estimates otherwise."""

    def count_frames(self) -> int:
        """Return the number of frames without relying on a header."""


def check_size(name: str, width: int, height: int) -> None:
    """Refuse frames so large that they are a mistake, before any is decoded."""
    if width * height > MAX_PIXELS:
        raise too_large(name)


def too_large(name: str) -> VideoError:
    """Return the error for such frames."""
    return VideoError(f"{name}: its frames are past the limit of {MAX_PIXELS:,} pixels")
