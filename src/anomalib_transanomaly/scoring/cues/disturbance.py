"""What upsets the whole picture at once: shake, noise, a jump in the light."""

from torch import Tensor

from anomalib_transanomaly.scoring.comparison import Comparison
from anomalib_transanomaly.scoring.filters import block_quantile

from .base import Cue
from .error import cell_errors

_CALM, _UPSET = 1.5, 3.0  # times the usual level


class DisturbanceCue(Cue):
    """How badly most of the picture was predicted. It adds nothing to a score, and silences the ``fragile`` cues."""

    name = "disturbance"
    weight = 0.0
    least_usual = 1 / 255
    emphasis = 0  # or one switch of the lights would set what is usual

    def forward(self, comparison: Comparison) -> Tensor:
        """Return the median error, (B, 1, 1, 1)."""
        return block_quantile(cell_errors(comparison))


def calmness(disturbance: Tensor) -> Tensor:
    """Return 1 for an ordinary frame, falling to 0 as the cue rises over its usual level."""
    return ((_UPSET - disturbance) / (_UPSET - _CALM)).clamp(0, 1)
