"""The prediction's error."""

from torch import Tensor

from anomalib_transanomaly.scoring.comparison import Comparison
from anomalib_transanomaly.scoring.filters import Mean, filtered
from anomalib_transanomaly.settings import CELL

from .base import Cue


def cell_errors(comparison: Comparison) -> Tensor:
    """Return each cell's RMS error."""
    return filtered(comparison.error, Mean(CELL, CELL)).sqrt()


def local_error(comparison: Comparison) -> Tensor:
    """Average the cells' RMS errors over windows, so that a whole object outweighs a few bad pixels."""
    return comparison.window_means(cell_errors(comparison))


class ErrorCue(Cue):
    """How badly the network predicted each place."""

    name = "error"
    weight = 0.4
    least_usual = 1 / 255
    fragile = True

    def forward(self, comparison: Comparison) -> Tensor:
        """Return the RMS error."""
        return local_error(comparison)
