"""What cues and post-processors are given, and the windows over which they work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from anomalib_transanomaly.networks import State
from anomalib_transanomaly.settings import CELL

from .filters import Mean, Upsample, filtered

_WINDOW_CELLS = 6  # about a distant walker


class Comparison(NamedTuple):
    """Frames beside their predictions.

    Attributes:
        prediction: (B, C, H, W), in [0, 1].
        error: Squared, and averaged over channels: (B, 1, H, W).
        clip: The state of each clip's five frames, oldest first. ``"frame"`` is the frame itself, in [-1, 1], and a
            cue finds what it encoded under its own name.
        pace: The logits (B, 1, h, w) that each place looks sped up, if the model has a pace head.
        cues: For a post-processor: each cue's map, over its usual level if it has one.
    """

    prediction: Tensor
    error: Tensor
    clip: Sequence[State] = ()
    pace: Tensor | None = None
    cues: Mapping[str, Tensor] = {}

    def window_means(self, maps: Tensor) -> Tensor:
        """Average square maps (B, C, h, w) of any size over every window of 24 pixels, 4 pixels apart."""
        size, cells = int(maps.shape[-1]), int(self.error.shape[-1]) // CELL
        window = Mean(min(_WINDOW_CELLS, cells))
        if size == cells:
            return filtered(maps, window)
        return filtered(maps, Mean(size // cells, size // cells) if size % cells == 0 else Upsample(cells), window)
