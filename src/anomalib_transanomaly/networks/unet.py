"""The convolutional halves of the generator."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn


def _double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(out_channels, out_channels, 3, padding=1),
        nn.ReLU(inplace=True),
    )


def joined(context_maps: Sequence[Tensor]) -> Tensor:
    """Concatenate the context frames' maps (B, h, w, width) into one (B, context x width, h, w)."""
    return rearrange(torch.cat(list(context_maps), dim=-1), "b h w c -> b c h w")


class Encoder(nn.Module):
    """Encodes each frame alone into one map per level, halving the size between levels."""

    def __init__(self, *, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(_double_conv(*pair) for pair in pairwise([channels, *widths]))

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Return the maps of frames (N, C, H, W), finest first."""
        maps: list[Tensor] = []
        for stage in self.stages:
            maps.append(stage(nn.functional.max_pool2d(maps[-1], 2) if maps else frames))
        return maps


class DecoderStage(nn.Module):
    """Doubles the size and merges in one level of every context frame."""

    def __init__(self, *, in_channels: int, skip_width: int, width: int, context: int, skip_kernel: int) -> None:
        super().__init__()
        self.skip = nn.Sequential(
            nn.Conv2d(context * skip_width, width, skip_kernel, padding=skip_kernel // 2),
            nn.ReLU(inplace=True),
        )
        self.up = nn.ConvTranspose2d(in_channels, width, 3, stride=2, padding=1, output_padding=1)
        self.merge = _double_conv(2 * width, width)

    def forward(self, coarse: Tensor, context_maps: list[Tensor]) -> Tensor:
        """Return (B, width, 2h, 2w) from ``coarse`` (B, in_channels, h, w) and maps (B, 2h, 2w, skip_width)."""
        skip = self.skip(joined(context_maps))
        return self.merge(torch.cat([self.up(coarse), skip], dim=1))
