"""A user's picture of what to ignore."""

import os

import numpy as np
import PIL.Image

from anomalib_transanomaly.errors import UsageError

from .arrays import Floats

_BLACK = 16  # JPEG leaves this much in a black area


def read_mask(path: str | os.PathLike[str], cells: int) -> Floats:
    """Return (1, 1, cells, cells), with 1 in each cell where a picture of any size is neither black nor clear."""
    try:
        with PIL.Image.open(path) as picture:
            pixels = np.asarray(picture.convert("RGBA"))
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise UsageError(
            f"ignore: the mask cannot be read ({getattr(error, 'strerror', None) or 'no image'})"
        ) from None
    colours = pixels[..., :3].max(axis=2)
    # A program may write a mask as 0 and 1.
    painted = (colours > (_BLACK if colours.max() > _BLACK else 0)) & (pixels[..., 3] > 0)
    shares = PIL.Image.fromarray(painted.astype(np.float32)).resize((cells, cells), PIL.Image.Resampling.BOX)
    if (ignored := np.asarray(shares) > 0).all():
        raise UsageError("ignore: the mask covers the whole picture; paint what is to be watched black")
    return ignored[None, None].astype(np.float32)
