"""Optical flow between two frames. It has no weights."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from anomalib_transanomaly.torch_model import channel_mean

from .filters import Mean, Upsample, filtered, slopes

_WINDOW = Mean(5, padding=2)
_HALVE = Mean(2, stride=2)
_DAMPING = 2e-4  # pulls flat and noisy areas to no motion


def optical_flow(before: Tensor, after: Tensor) -> Tensor:
    """Return the motion (N, 2, H / 4, W / 4), in pixels, between frames (N, C, H, W) in [-1, 1].

    It is Lucas-Kanade at a quarter of the frame's size, refined at half. Coarser levels alias on small walkers.
    """
    before, after = (filtered(channel_mean(frames), _HALVE) for frames in (before, after))
    size = int(before.shape[-1])
    coarse = _solve(filtered(before, _HALVE), filtered(after, _HALVE))
    flow = filtered(2 * coarse, Upsample(size))
    # OpenVINO would rewrite a subtraction into bfloat16, which rounds positions to a quarter of a pixel.
    source = _pixel_centres(size, flow.device) + flow.permute(0, 2, 3, 1) * (-2 / size)
    moved = nn.functional.grid_sample(before, source, padding_mode="border", align_corners=False)
    return filtered(2 * _solve(moved, after, flow), _HALVE)


@cache
def _pixel_centres(size: int, device: torch.device) -> Tensor:
    centres = np.arange(1, 2 * size, 2, dtype=np.float32) / size - 1
    with torch.inference_mode(False):
        return torch.from_numpy(np.stack(np.meshgrid(centres, centres), axis=-1)[None]).to(device)


def _solve(before: Tensor, after: Tensor, applied: Tensor | None = None) -> Tensor:
    """Return the least-squares motion of each window, counting the motion already ``applied`` to ``before``."""
    dx, dy = slopes((before + after) / 2)
    dt = after - before
    if applied is not None:
        dt = dt - dx * applied[:, :1] - dy * applied[:, 1:]
    xx, xy, yy, xt, yt = (filtered(product, _WINDOW) for product in (dx * dx, dx * dy, dy * dy, dx * dt, dy * dt))
    xx, yy = xx + _DAMPING, yy + _DAMPING
    return torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)
