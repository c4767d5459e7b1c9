"""Looks: small grey pictures, about one a second, on which still events and faults of the camera are judged."""

from collections.abc import Sequence
from functools import reduce
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from anomalib_transanomaly.video import Image

from .arrays import Floats

Look = NDArray[np.uint8]

LOOK_SIZE = 128
LOOK_S = 1.0


def look_at(image: Image, size: int = LOOK_SIZE) -> Look:
    """Shrink a frame. Whole factors are averaged, which is fast and gives a camera's streams of any size one look."""
    factor = 4 if min(image.shape[:2]) > 3 * size else 2 if max(image.shape[:2]) > size else 1
    grey = cv2.cvtColor(cv2.resize(image, (factor * size,) * 2), cv2.COLOR_RGB2GRAY)
    return cast("Look", shrunk(grey, size))


def shrunk(picture: np.ndarray, size: int) -> np.ndarray:
    """Average a square picture down by a power of two."""
    while len(picture) > size:
        picture = cv2.resize(picture, (len(picture) // 2,) * 2)
    return picture


def settled(looks: Sequence[Look]) -> Look:
    """Return each pixel's median, which leaves out whatever passes by. It is far faster than NumPy's on a few."""
    rest = list(looks)
    for _ in range(len(looks) // 2):  # each pass takes the highest values out
        highest, lower = rest[0], []
        for look in rest[1:]:
            lower.append(np.minimum(highest, look))
            highest = np.maximum(highest, look)
        rest = lower
    return reduce(np.maximum, rest)


def log_light(look: Look) -> Floats:
    """Return the logarithm, in which a change of light is an offset. Dark areas are damped, being mostly noise."""
    offset = 2 + 0.15 * cv2.mean(look)[0]
    return cast("Floats", cv2.log(cv2.GaussianBlur(look.astype(np.float32), (3, 3), 0) + offset))


def most_different(samples: Floats, count: int) -> Floats:
    """From samples (N, D, P), pick for each of P places its typical vector and then those least like the picked."""
    picked, places = [np.median(samples, axis=0)], np.arange(samples.shape[2])
    distances = np.full(samples.shape[::2], np.inf, np.float32)
    for _ in range(min(count, len(samples)) - 1):
        distances = np.minimum(distances, np.square(samples - picked[-1]).sum(axis=1))
        picked.append(samples[distances.argmax(axis=0), :, places].T)
    return np.stack(picked)
