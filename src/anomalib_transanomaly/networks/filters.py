"""Fixed filters for square maps, as two matrix products.

On maps of one or two channels this is several times faster than pooling or convolution, in torch and in OpenVINO.
It also stays in f32 where OpenVINO would lower pooling and padding to bfloat16.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Mean:
    """The mean of each window, with zeros beyond the edges."""

    side: int
    stride: int = 1
    padding: int = 0

    def matrix(self, size: int) -> np.ndarray:
        """Return what it does to a line."""
        starts = np.arange(-self.padding, size + self.padding - self.side + 1, self.stride)[:, None]
        return ((starts <= np.arange(size)) & (np.arange(size) < starts + self.side)) / self.side


@dataclass(frozen=True)
class Stretch:
    """Linear interpolation to ``size``, of which ``margin`` on each side repeats the edge."""

    size: int
    margin: int = 0

    def matrix(self, size: int) -> np.ndarray:
        """Return what it does to a line."""
        sources = (np.arange(self.size) - self.margin + 0.5) * size / (self.size - 2 * self.margin) - 0.5
        return np.maximum(0, 1 - np.abs(sources.clip(0, size - 1)[:, None] - np.arange(size)))


@dataclass(frozen=True)
class _Slope:
    def matrix(self, size: int) -> np.ndarray:
        after, before = (np.eye(size)[(np.arange(size) + shift).clip(0, size - 1)] for shift in (1, -1))
        return (after - before) / 2


@cache
def _composed(size: int, steps: tuple[Mean | Stretch | _Slope, ...]) -> np.ndarray:
    return reduce(lambda done, step: step.matrix(len(done)) @ done, steps, np.eye(size)).astype(np.float32)


def _matrix(maps: Tensor, *steps: Mean | Stretch | _Slope) -> Tensor:
    return torch.from_numpy(_composed(int(maps.shape[-1]), steps)).to(maps)


def filtered(maps: Tensor, *steps: Mean | Stretch) -> Tensor:
    """Apply steps to maps (..., size, size), down and across."""
    matrix = _matrix(maps, *steps)
    return matrix @ (maps @ matrix.T)


def slopes(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences of maps (..., size, size), across and down, repeating the edges."""
    matrix = _matrix(maps, _Slope())
    return maps @ matrix.T, matrix @ maps
