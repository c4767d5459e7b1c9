"""Fixed filters for square maps, as two matrix products.

On maps of one or two channels this is several times faster than pooling or convolution, in torch and in OpenVINO.
It can also be kept in f32, whereas OpenVINO lowers pooling and padding to bfloat16 in any case.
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
        """Return the matrix that applies this filter along one axis."""
        starts = np.arange(-self.padding, size + self.padding - self.side + 1, self.stride)[:, None]
        return ((starts <= np.arange(size)) & (np.arange(size) < starts + self.side)) / self.side


@dataclass(frozen=True)
class Upsample:
    """Linear interpolation to ``size``, of which ``margin`` on each side repeats the edge."""

    size: int
    margin: int = 0

    def matrix(self, size: int) -> np.ndarray:
        """Return the matrix that applies this filter along one axis."""
        sources = (np.arange(self.size) - self.margin + 0.5) * size / (self.size - 2 * self.margin) - 0.5
        return np.maximum(0, 1 - np.abs(sources.clip(0, size - 1)[:, None] - np.arange(size)))


@dataclass(frozen=True)
class _Slope:
    def matrix(self, size: int) -> np.ndarray:
        after, before = (np.eye(size)[(np.arange(size) + shift).clip(0, size - 1)] for shift in (1, -1))
        return (after - before) / 2


@dataclass(frozen=True)
class Gain:
    """A factor along each axis. OpenVINO would merge a plain one into the product, and lower that to bfloat16."""

    factor: float

    def matrix(self, size: int) -> np.ndarray:
        """Return the matrix that applies this filter along one axis."""
        return np.eye(size) * self.factor


_Step = Mean | Upsample | _Slope | Gain
_DOWN, _ACROSS = 2, 3
_BLOCKS = 8
_MOST_SUMMED_ROWS = 4


def filtered(maps: Tensor, *steps: Mean | Upsample | Gain) -> Tensor:
    """Apply steps to maps (N, C, size, size), along both axes."""
    match steps:
        case (Mean(side, stride, 0),) if 1 < side == stride <= _MOST_SUMMED_ROWS and int(maps.shape[_DOWN]) % side == 0:
            # Summing neighbouring rows costs far less than a matrix product, and leaves that fewer rows.
            first, *others = (maps[:, :, offset::side] for offset in range(side))
            return _along(sum(others, first), (*steps, Gain(1 / side)), _ACROSS)
    return _along(_along(maps, steps, _ACROSS), steps, _DOWN)


def block_quantile(maps: Tensor, share: float = 0.5) -> Tensor:
    """Return the level (N, C, 1, 1) under which this share of each map's 8 x 8 blocks lie, by their means."""
    if (side := int(maps.shape[_DOWN]) // _BLOCKS) > 1:
        maps = filtered(maps, Mean(side, side))
    count = int(maps.shape[_DOWN]) ** 2
    return maps.reshape(-1, int(maps.shape[1]), 1, count).topk(max(1, round(count * (1 - share)))).values[..., -1:]


def slopes(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences of maps (N, C, size, size), across and down, repeating the edges."""
    return _along(maps, (_Slope(),), _ACROSS), _along(maps, (_Slope(),), _DOWN)


def _along(maps: Tensor, steps: tuple[_Step, ...], axis: int) -> Tensor:
    size = int(maps.shape[axis])
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
        return _sum_of_taps(maps, _product(size, steps), axis)
    matrix = _on_device(size, steps, maps.device, maps.dtype)
    return maps @ matrix.T if axis == _ACROSS else matrix @ maps


def _product(size: int, steps: tuple[_Step, ...]) -> np.ndarray:
    return reduce(lambda done, step: step.matrix(len(done)) @ done, steps, np.eye(size)).astype(np.float32)


@cache
def _on_device(size: int, steps: tuple[_Step, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Each matrix is copied to a device once, since every copy stalls a GPU."""
    with torch.inference_mode(False):  # or it could not be used outside
        return torch.from_numpy(_product(size, steps)).to(device, dtype)


def _sum_of_taps(maps: Tensor, matrix: np.ndarray, axis: int) -> Tensor:
    """Apply a matrix with no matrix product.

    ONNX cannot mark nodes to stay in f32. OpenVINO keeps in f32 whatever follows a graph's last matrix product.
    """
    sources = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
    weights = np.take_along_axis(matrix, sources, axis=1)
    first, *others = (
        maps.index_select(axis, torch.tensor(source)) * torch.tensor(weight if axis == _ACROSS else weight[:, None])
        for source, weight in zip(sources.T, weights.T, strict=True)
    )
    return sum(others, first)
