"""Making a large frame small in whole numbers, which is several times faster than in a graph's floats."""

import cv2
import numpy as np

from .frame import Image


def box_means(image: Image, size: int) -> np.ndarray:
    """Average by the whole factor between each side and ``size``, as the model's resize would begin by doing.

    Nothing is rounded, so the model gives the same result for this as for the frame. A small frame comes back as it is.
    """
    down, across = (max(1, side // size) for side in image.shape[:2])
    if down * across == 1:
        return image
    dtype = np.uint16 if 255 * down * across < 2**16 else np.int32
    # Sums of rows vectorise, so the columns are summed after a transposition.
    sums = cv2.transpose(_row_sums(cv2.transpose(_row_sums(image, down, dtype)), across, dtype))
    return np.multiply(sums, 1 / (down * across), dtype=np.float32)


def _row_sums(pixels: np.ndarray, count: int, dtype: type) -> np.ndarray:
    rows = pixels[: len(pixels) // count * count]
    return rows.reshape(-1, count, *pixels.shape[1:]).sum(axis=1, dtype=dtype)
