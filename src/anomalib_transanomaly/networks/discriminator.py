"""The patch discriminator."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


class PatchDiscriminator(nn.Sequential):
    """Maps frames (B, C, H, W) to each patch's probability of being real, (B, 1, h, w).

    Every 4x4 convolution but the last two has stride 2.
    """

    def __init__(self, *, channels: int, widths: Sequence[int]) -> None:
        layers: list[nn.Module] = []
        for level, (in_channels, width) in enumerate(pairwise([channels, *widths]), start=1):
            stride = 2 if level < len(widths) else 1
            layers += [nn.Conv2d(in_channels, width, 4, stride, padding=1), nn.LeakyReLU(0.2, inplace=True)]
        super().__init__(*layers, nn.Conv2d(widths[-1], 1, 4, padding=1), nn.Sigmoid())
