"""Learning a cue's usual level at each place."""

import numpy as np

from .scene import Floats

_EMPHASIS = 4  # a window counts by this power of its level
_SPREAD_CELLS = 3.0
_FAR_WEIGHT = 3e-4


class UsualLevel:
    """The level that a cue reaches at each place when something is happening there.

    Unlike an average, it follows perspective but not how busy the place is. Places where nothing happened take after
    their surroundings.
    """

    def __init__(self) -> None:
        self._sums: np.ndarray = np.zeros(())

    def add(self, levels: Floats) -> None:
        """Count the maps (N, 1, h, w) of some normal frames."""
        weights = levels.astype(np.float64) ** _EMPHASIS + 1e-30
        self._sums = self._sums + np.stack([weights * levels, weights]).sum(axis=1, keepdims=True)

    def result(self, least: float) -> Floats:
        """Return the usual levels (1, 1, h, w), none of them under ``least``."""
        cells = np.arange(self._sums.shape[-1])
        blur = np.exp(-(((cells[:, None] - cells) / _SPREAD_CELLS) ** 2) / 2) + _FAR_WEIGHT
        weighted, weights = blur @ self._sums @ blur
        return np.maximum(weighted / weights, least).astype(np.float32)
