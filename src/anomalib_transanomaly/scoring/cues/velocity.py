"""Speed in each direction, from optical flow."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from anomalib_transanomaly.scene import Floats
from anomalib_transanomaly.scoring.comparison import Comparison
from anomalib_transanomaly.scoring.filters import block_quantile
from anomalib_transanomaly.scoring.flow import steady_flow

from .base import Cue
from .speed import half_clip_flows

_DIRECTIONS = 8
_ANY_DIRECTION = 0.1  # of the usual speed in a place's main direction: this much is usual in every other one
_CLEAN_SPEED = 0.03  # of the calmest quarter of clean video
_TINY = 1e-3  # pixels


class VelocityCue(Cue):
    """How fast each place moves in each of eight directions, in pixels a frame. Shake and light do not count."""

    name = "velocity"
    weight = 0.75
    least_usual = 0.2
    spread = 5.0  # each direction is seen less often than any motion at all, so its evidence is shared more widely
    far_weight = 3e-3

    def encode(self, frame: Tensor, previous: Tensor) -> Tensor:
        """Return the optical flow into the frame."""
        return steady_flow(previous, frame)

    def forward(self, comparison: Comparison) -> Tensor:
        """Return the clip's direction at the speed of its slower half: a dropped frame speeds up only one."""
        x1, y1, x2, y2 = half_clip_flows(comparison, self.name)
        one, other = (x1 * x1 + y1 * y1).sqrt(), (x2 * x2 + y2 * y2).sqrt()
        # What swings back, as a leaf or a flickering edge does, is not travelling.
        agreement = (2 * (x1 * x2 + y1 * y2) / (one * other + _TINY**2)).clamp(0, 1)
        speed = torch.minimum(one, other)
        # Noise and shake raise the speed everywhere.
        # A crowd can fill half the picture, so they are measured in its calmest quarter.
        noise = (block_quantile(speed, 0.25) + -_CLEAN_SPEED).relu()
        speed = (speed * agreement - noise).relu()
        x, y = x1 + x2, y1 + y2
        gain, (cosines, sines) = speed / ((x * x + y * y).sqrt() + _TINY), _directions(x.device)
        return comparison.window_means((gain * x * cosines + gain * y * sines).relu())

    def adjust_usual(self, usual: Floats) -> Floats:
        """Allow some motion in every direction, since limbs swing and walkers turn."""
        return usual + _ANY_DIRECTION * usual.max(axis=1, keepdims=True)


@cache
def _directions(device: torch.device) -> tuple[Tensor, Tensor]:
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False, dtype=np.float32).reshape(1, -1, 1, 1)
    with torch.inference_mode(False):
        return torch.from_numpy(np.cos(angles)).to(device), torch.from_numpy(np.sin(angles)).to(device)
