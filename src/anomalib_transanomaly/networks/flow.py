"""Optical flow between two frames. It has no weights."""

import torch
from torch import Tensor, nn

_WINDOW = 5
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
        before, after = (_halve(frames.mean(dim=1, keepdim=True)) for frames in (before, after))
        coarse = _solve(_halve(before), _halve(after), None)
        flow = 2 * nn.functional.interpolate(coarse, scale_factor=2.0, mode="bilinear")
        source = self.half_grid - flow.permute(0, 2, 3, 1) * (2 / self.half_size)
        moved = nn.functional.grid_sample(before, source, padding_mode="border", align_corners=False)
        return 2 * _halve(_solve(moved, after, flow))


def _halve(maps: Tensor) -> Tensor:
    return nn.functional.avg_pool2d(maps, 2)


def _solve(before: Tensor, after: Tensor, applied: Tensor | None) -> Tensor:
    """Return the least-squares motion of each window, counting the motion already ``applied`` to ``before``."""
    padded = nn.functional.pad((before + after) / 4, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    dt = after - before
    if applied is not None:
        dt = dt - dx * applied[:, :1] - dy * applied[:, 1:]
    xx, xy, yy, xt, yt = box_blur(torch.cat([dx * dx, dx * dy, dy * dy, dx * dt, dy * dt], dim=1), _WINDOW).split(1, 1)
    xx, yy = xx + _DAMPING, yy + _DAMPING
    return torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)


def box_blur(maps: Tensor, side: int) -> Tensor:
    """Average each channel over squares of an odd ``side``. As a convolution it is faster than pooling."""
    channels = int(maps.shape[1])
    kernel = torch.full((channels, 1, side, side), 1 / side**2, device=maps.device)
    return nn.functional.conv2d(maps, kernel, padding=side // 2, groups=channels)
