"""Pixel masks, as the public data sets store them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL.Image
import scipy.io
from numpy.typing import NDArray

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video.folder import image_files


def open_masks(path: Path) -> Callable[[int], NDArray[np.bool_]]:
    """Return a function from a frame's number to its mask (H, W), given a folder of images or one file.

    Avenue has a .mat file for each video, and ShanghaiTech a .npy file.
    """
    if not path.exists():
        raise UsageError(f"{path}: the masks of a test video are missing")
    masks: list[Path] | np.ndarray
    if path.is_dir():
        masks = image_files(path)
    else:
        masks = np.load(path, mmap_mode="r") if path.suffix == ".npy" else scipy.io.loadmat(path)["volLabel"].ravel()

    def mask(frame: int) -> NDArray[np.bool_]:
        if frame >= len(masks):
            raise UsageError(f"{path}: holds {len(masks)} masks, but its video has a frame {frame}")
        stored = masks[frame]
        if isinstance(stored, Path):
            with PIL.Image.open(stored) as image:
                return np.asarray(image.convert("L")) > 0
        return np.asarray(stored) > 0

    return mask
