"""The model's resize for decoded frames, several times faster than ``networks/resize.py``, which graphs contain."""

import cv2
import numpy as np
from numpy.typing import NDArray

from .frame import Image


def resized(image: Image, size: int, channels: int) -> NDArray[np.float32]:
    """Return a frame as (channels, size, size) in [0, 1]: box-averaged by whole factors, then interpolated.

    Nothing is rounded to whole grey levels, so the scores are those of a graph that resizes the frame itself.
    """
    height, width = image.shape[:2]
    down, across = max(1, height // size), max(1, width // size)
    boxes = image[: height // down * down, : width // across * across]
    pixels: np.ndarray = boxes[::down].astype(np.float32)
    for offset in range(1, down):  # adding rows up first leaves far fewer floats for the steps below
        cv2.accumulate(boxes[offset::down], pixels)
    if channels == 1:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if across > 1:
        pixels = cv2.resize(pixels, (width // across, len(pixels)), interpolation=cv2.INTER_AREA)
    planes = np.atleast_3d(cv2.resize(pixels, (size, size))).transpose(2, 0, 1)
    return np.multiply(planes, 1 / (255 * down), order="C")
