"""Optical flow between two frames. It has no weights."""

import torch
from torch import Tensor, nn

from .filters import Mean, Stretch, filtered, slopes

_WINDOW = Mean(5, padding=2)
_HALVE = Mean(2, stride=2)
_DAMPING = 2e-4  # pulls flat and noisy areas to no motion


class OpticalFlow(nn.Module):
    """Lucas-Kanade at a quarter of the frame's size, refined at half. Coarser levels alias on small walkers."""

    half_grid: Tensor

    def __init__(self, *, image_size: int) -> None:
        super().__init__()
        self.half_size = image_size // 2
        grid = nn.functional.affine_grid(torch.eye(2, 3)[None], [1, 1, *[self.half_size] * 2], align_corners=False)
        self.register_buffer("half_grid", grid, persistent=False)

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        """Return the motion (N, 2, H / 4, W / 4), in pixels, between frames (N, C, H, W) in [-1, 1]."""
        before, after = (filtered(channel_mean(frames), _HALVE) for frames in (before, after))
        coarse = _solve(filtered(before, _HALVE), filtered(after, _HALVE))
        flow = filtered(2 * coarse, Stretch(self.half_size))
        # OpenVINO would rewrite a subtraction into bfloat16, which rounds positions to a quarter of a pixel.
        source = self.half_grid + flow.permute(0, 2, 3, 1) * (-2 / self.half_size)
        moved = nn.functional.grid_sample(before, source, padding_mode="border", align_corners=False)
        return 2 * filtered(_solve(moved, after, flow), _HALVE)


def channel_mean(maps: Tensor) -> Tensor:
    """Average maps (N, C, H, W) over their channels, at no cost if there is one."""
    return maps if maps.shape[1] == 1 else maps.mean(dim=1, keepdim=True)


def _solve(before: Tensor, after: Tensor, applied: Tensor | None = None) -> Tensor:
    """Return the least-squares motion of each window, counting the motion already ``applied`` to ``before``."""
    dx, dy = slopes((before + after) / 2)
    dt = after - before
    if applied is not None:
        dt = dt - dx * applied[:, :1] - dy * applied[:, 1:]
    xx, xy, yy, xt, yt = (filtered(product, _WINDOW) for product in (dx * dx, dx * dy, dy * dy, dx * dt, dy * dt))
    xx, yy = xx + _DAMPING, yy + _DAMPING
    return torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)
