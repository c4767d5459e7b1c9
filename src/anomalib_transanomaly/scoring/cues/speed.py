"""Speed, from optical flow."""

import torch
from torch import Tensor

from anomalib_transanomaly.scoring.comparison import Comparison
from anomalib_transanomaly.scoring.filters import Gain, Mean, filtered
from anomalib_transanomaly.scoring.flow import optical_flow

from .base import Cue


class SpeedCue(Cue):
    """How fast each place moves, in pixels a frame, whatever the direction or the cause."""

    name = "speed"
    least_usual = 0.05

    def encode(self, frame: Tensor, previous: Tensor) -> Tensor:
        """Return the optical flow into the frame."""
        return optical_flow(previous, frame)

    def forward(self, comparison: Comparison) -> Tensor:
        """Return the speed in the slower half of the clip: a frame that the camera dropped speeds up only one."""
        x1, y1, x2, y2 = half_clip_flows(comparison, self.name)
        earlier, later = (comparison.window_means((x * x + y * y).sqrt()) for x, y in ((x1, y1), (x2, y2)))
        return torch.minimum(earlier, later)


def half_clip_flows(comparison: Comparison, cue: str) -> tuple[Tensor, ...]:
    """Return the flow across and down in the clip's first half, and then in its second: (B, 1, h, w) each."""
    first, second, third, fourth = (state[cue] for state in comparison.clip[1:])
    sums = torch.cat([first + second, third + fourth], dim=1)
    # Averaging vectors before taking their length cancels swinging limbs and keeps travel.
    return filtered(sums, Mean(3, padding=1), Gain(0.5**0.5)).split(1, dim=1)
