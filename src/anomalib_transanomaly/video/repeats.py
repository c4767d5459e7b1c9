"""Finding the frames with which a recorder pads a slower camera to its own rate."""

import math

import cv2
import numpy as np

from .frame import Image

_SAMPLES = 128  # at most, along the longer side
_CHANGE = 12  # grey levels; a codec changes a repeated frame by less
_LEAST_MOVING = 20  # samples
_LONGEST_RUN = 3  # after more repeats than this, the scene has come to rest
_MEMORY_FRAMES = 30


class Padding:
    """Watches for motion that stops dead and goes on at once.

    A lone repeat is let through, so that ordinary video scores as in anomalib's inferencers, which have no clock.
    """

    def __init__(self) -> None:
        self._last: np.ndarray | None = None
        self._moving = 0  # the samples that changed in the last frame that was new
        self._run = 0
        self._since_repeat = _MEMORY_FRAMES

    def is_repeat(self, image: Image) -> bool:
        """Take the next frame, and tell whether it is padding."""
        stride = math.ceil(max(image.shape) / _SAMPLES)
        last, self._last = self._last, image[::stride, ::stride, 1].copy()
        if last is None or last.shape != self._last.shape:
            return False
        changed = int(np.count_nonzero(cv2.absdiff(last, self._last) > _CHANGE))
        self._since_repeat += 1
        if self._moving >= _LEAST_MOVING and 10 * changed <= self._moving and self._run < _LONGEST_RUN:
            self._run += 1
            return self._since_repeat < _MEMORY_FRAMES
        if self._run and changed >= max(_LEAST_MOVING, self._moving / 2):
            self._since_repeat = 0
        self._moving, self._run = changed, 0
        return False
