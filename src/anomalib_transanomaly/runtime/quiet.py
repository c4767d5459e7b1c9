"""Telling the frames that the network need not see, since nothing has changed."""

import cv2

from anomalib_transanomaly.scene.looks import Look, look_at, shrunk
from anomalib_transanomaly.settings import CLIP_LENGTH
from anomalib_transanomaly.video import Image

_SAMPLED, _CELLS = 64, 32  # a cell is a third of a window: smaller changes, such as a clock's digits, raise no alarm
_CHANGE = 8  # grey levels, in any one cell


class Quiet:
    """Compares each frame with the last one that brought a change, so that slow changes add up."""

    def __init__(self) -> None:
        self._anchor: Look | None = None
        self._alike = 0

    def is_quiet(self, image: Image) -> bool:
        """Take the next frame, and tell whether a whole clip of frames like it has already been scored."""
        look = shrunk(look_at(image, _SAMPLED), _CELLS)
        if self._anchor is None or cv2.norm(look, self._anchor, cv2.NORM_INF) > _CHANGE:
            self._anchor, self._alike = look, 0
        self._alike += 1
        return self._alike > CLIP_LENGTH

    def forget(self) -> None:
        """Drop the frames so far."""
        self._anchor = None
