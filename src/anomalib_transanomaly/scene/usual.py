"""Learning a cue's usual level at each place."""

from dataclasses import dataclass, field

import numpy as np

from .arrays import Floats


@dataclass
class UsualLevel:
    """The level that a cue reaches at each place when something is happening there.

    Unlike an average, it follows perspective but not how busy the place is. Places where nothing happened take after
    their surroundings. ``Cue`` describes the three settings.
    """

    emphasis: int = 4
    spread: float = 3.0
    far_weight: float = 3e-4
    sums: np.ndarray = field(default_factory=lambda: np.zeros(()))

    def add(self, levels: Floats) -> None:
        """Count the maps (N, C, h, w) of some normal frames."""
        weights = np.ones_like(levels)
        for _ in range(self.emphasis):  # many times faster than a power
            weights *= levels
        sums = [each.sum(axis=0, keepdims=True) for each in (weights * levels, weights)]
        self.sums = self.sums + np.array(sums, np.float64)

    def result(self, least: float) -> Floats:
        """Return the usual levels (1, C, h, w), none of them under ``least``."""
        cells = np.arange(self.sums.shape[-1])
        blur = np.exp(-(((cells[:, None] - cells) / self.spread) ** 2) / 2) + self.far_weight
        weighted, weights = blur @ self.sums @ blur
        return np.maximum(weighted / (weights + 1e-30), least).astype(np.float32)
