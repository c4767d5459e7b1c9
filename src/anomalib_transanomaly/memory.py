"""Keeping freed memory for the next frame."""

import numpy as np


def keep_freed_memory() -> None:
    """Stop glibc from handing each frame's arrays back to the system, which then has to clear them again.

    Its limits rise to the largest block, under 32 MB, that has been freed: see ``M_MMAP_THRESHOLD`` in mallopt(3).
    """
    np.empty(31 * 2**20, np.uint8)
