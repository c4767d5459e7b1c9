"""What every cue says about itself."""

from abc import abstractmethod

import torch
from torch import Tensor

from anomalib_transanomaly.scene import Floats
from anomalib_transanomaly.scoring.comparison import Comparison
from anomalib_transanomaly.scoring.parts import Part


class Cue(Part):
    """One kind of evidence that a place in a frame is unusual.

    Attributes:
        name: Its key in a frame's state and in an export: letters, digits and underscores.
        weight: What it counts for in the score.
        least_usual: With a value, the cue is an amount, which is divided by its usual level at each place; a usual
            level under this one is noise. With None, the cue is in dB and is added as it is.
            An amount may have several channels, each with its own usual level, of which the highest ratio counts.
        emphasis: In learning the usual level, a frame counts by this power of its level.
        spread: Places within about this many cells share what they learn.
        far_weight: How much a place shares with every row and column.
        fragile: Shake and noise upset it, so it gives way to the other cues while they last.
        low_precision: It may run in bfloat16, and be quantised.
        usual: Its usual level in each window, learnt from the training video.
    """

    name: str
    weight = 1.0
    least_usual: float | None = None
    emphasis = 4
    spread = 3.0
    far_weight = 3e-4
    fragile = False
    low_precision = False
    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("usual", torch.ones(1, 1, 1, 1))

    def encode(self, frame: Tensor, previous: Tensor) -> Tensor | None:  # noqa: ARG002
        """Return what to keep of frames (N, C, H, W) in [-1, 1], given the frame before each.

        It is computed once for each frame. A score rests on five frames, so ``forward`` must not use the oldest
        frame's encoding if that depends on ``previous``.
        """
        return None

    def adjust_usual(self, usual: Floats) -> Floats:
        """Return the usual levels (1, C, h, w) to keep, given those that were measured."""
        return usual

    @abstractmethod
    def forward(self, comparison: Comparison) -> Tensor | None:
        """Return the cue in each window, as ``comparison.window_means`` gives it, or None if the model lacks it."""
