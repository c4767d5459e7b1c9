"""Telling a folder of consecutive frames from one of masks or snapshots."""

import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from anomalib_transanomaly.settings import CLIP_LENGTH

from .folder import read_image

_MASK_NAME = re.compile(r"(?<![a-z])(gt|seg)(?![a-z])|mask|label|ground.?truth|annotation|segmentation", re.IGNORECASE)
_MASK_LEVELS = 8
_PAIRS = 5
_CHANGE = 8  # grey levels
_LEAST_CHANGED = 0.002  # of the picture


def why_not_a_video(images: Sequence[Path], videos_beside: int) -> str | None:
    """Return what a folder's images are, if they are not a video's frames.

    Images beside several videos are snapshots. Beside one, which may be their preview, they must clearly move on from
    one another. In a folder of their own they are frames unless they clearly do not.
    """
    try:
        if _are_masks(images):
            return "masks"
        near, far = _changes(images) if len(images) >= CLIP_LENGTH else (0.0, 0.0)
    except Exception:  # noqa: BLE001 (whoever reads the frames will name the damaged ones)
        near = far = 0.0
    # In a video, neighbours are more alike than frames far apart. A scene at rest shows neither.
    if videos_beside:
        are_frames = videos_beside == 1 and far > _LEAST_CHANGED and near < 0.45 * far
    else:
        are_frames = far <= _LEAST_CHANGED or near < 0.7 * far
    return None if are_frames else "still images"


def _are_masks(images: Sequence[Path]) -> bool:
    folder = images[0].absolute().parent
    named_after = re.fullmatch(r"(.+)[_. -]\w+", folder.name)
    has_twin = named_after is not None and folder.with_name(named_after[1]).exists()
    if not (has_twin or _MASK_NAME.search(f"{folder.parent.name} {folder.name} {images[0].stem}")):
        return False
    samples = (images[at] for at in np.linspace(0, len(images) - 1, _PAIRS, dtype=int))
    # A mask saved as JPEG has stray levels along its edges.
    counts = (np.sort(np.bincount(read_image(path)[..., 1].ravel())) for path in samples)
    return all(count[-_MASK_LEVELS:].sum() > 0.9 * count.sum() for count in counts)


def _changes(images: Sequence[Path]) -> tuple[float, float]:
    """Return the share of the picture that changes between neighbours, and between images half the folder apart."""

    def small(at: int) -> np.ndarray:
        return cv2.resize(read_image(images[at % len(images)]), (96, 96), interpolation=cv2.INTER_AREA)

    shares = []
    for at in np.linspace(0, len(images) - 2, _PAIRS, dtype=int):
        first = small(at)
        shares.append([(cv2.absdiff(first, small(at + step)) > _CHANGE).mean() for step in (1, len(images) // 2)])
    near, far = np.mean(shares, axis=0)
    return near, far
