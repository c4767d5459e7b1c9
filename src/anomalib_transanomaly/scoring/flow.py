"""Optical flow between two frames, by Lucas-Kanade. It has no weights."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from anomalib_transanomaly.torch_model import channel_mean

from .filters import Mean, Upsample, block_quantile, filtered, slopes

_WINDOW = Mean(5, padding=2)
_HALVE = Mean(2, stride=2)
_PLAIN_DAMPING = 2e-4  # pulls flat and noisy areas to no motion
_LEAST_DAMPING, _DAMPING_PER_NOISE = 5e-5, 0.3
_SHAKE_DAMPING = 1e-5
_LIGHT_PIXELS = 16  # at half size: a change of light is wider than this, and most objects are not
_FLICKER = 0.4  # a share of the light: a smaller change between two frames is undone by a gain
_BLACK = -1.1  # a little under the darkest value, so that ratios of dark areas stay near 1


def optical_flow(before: Tensor, after: Tensor) -> Tensor:
    """Return the motion (N, 2, H / 4, W / 4), in pixels, between frames (N, C, H, W) in [-1, 1].

    It is solved at a quarter of the frame's size and refined at half. Coarser levels alias on small walkers.
    """
    before, after = (filtered(channel_mean(frames), _HALVE) for frames in (before, after))

    def solve(before: Tensor, after: Tensor, applied: Tensor | None = None) -> Tensor:
        return _solve(filtered(_products(before, after, applied), _WINDOW), _PLAIN_DAMPING)

    flow = filtered(2 * solve(filtered(before, _HALVE), filtered(after, _HALVE)), Upsample(int(before.shape[-1])))
    return filtered(2 * solve(_moved(before, flow), after, flow), _HALVE)


def steady_flow(before: Tensor, after: Tensor) -> Tensor:
    """Return ``optical_flow`` without what the camera's shake, a change of light or noise would add to it."""
    *halves, relighting = _equally_lit(*(filtered(channel_mean(frames), _HALVE) for frames in (before, after)))
    quarters = [filtered(each, _HALVE) for each in halves]
    # Each pass of Lucas-Kanade gets only part of a large shift, and the coarsest has the longest reach.
    shake = 2 * _shake(*(filtered(each, _HALVE) for each in quarters))
    for _ in range(2):
        shake = shake + _shake(_moved(quarters[0], shake), quarters[1])

    before, after = _moved(quarters[0], shake), quarters[1]
    coarse = _solve(filtered(_products(before, after), _WINDOW), _damping(before, after, relighting))
    flow = filtered(2 * coarse, Upsample(int(halves[0].shape[-1])))
    before, after = _moved(halves[0], flow + 2 * shake), halves[1]
    sums = filtered(filtered(_products(before, after, flow), _HALVE), Mean(3, padding=1))
    return 2 * _solve(sums, _damping(before, after, relighting))


def _equally_lit(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Take each place's light out of both frames, and give the first the contrast of the second.

    Returns:
        The two, and the share by which the light changed in most of the picture.
    """
    size = int(before.shape[-1])
    side = min(_LIGHT_PIXELS, size)
    light_before, light_after = (filtered(each, Mean(side, side)) for each in (before, after))
    gain = (light_after - _BLACK) / (light_before - _BLACK)
    # OpenVINO would rewrite a subtraction at full size into bfloat16.
    dark_before, dark_after = (filtered(-1 * each, Upsample(size)) for each in (light_before, light_after))
    return (before + dark_before) * filtered(gain, Upsample(size)), after + dark_after, block_quantile(gain + -1)


def _shake(before: Tensor, after: Tensor) -> Tensor:
    """Return the shift (N, 2, 1, 1) that most of the picture shares."""
    side = max(1, int(before.shape[-1]) // 8)
    return block_quantile(_solve(filtered(_products(before, after), Mean(side, side)), _SHAKE_DAMPING))


def _damping(moved: Tensor, after: Tensor, relighting: Tensor) -> Tensor:
    """Follow the noise, which is what motion leaves unexplained in most of the picture, and any jump of the light.

    Such a jump also bends the tones and clips the highlights, which no gain undoes.
    """
    jump = (relighting * relighting + -(_FLICKER**2)).relu()
    return _LEAST_DAMPING + _DAMPING_PER_NOISE * block_quantile((after - moved).square()) + jump


def _moved(pictures: Tensor, flow: Tensor) -> Tensor:
    size = int(pictures.shape[-1])
    # OpenVINO would rewrite a subtraction into bfloat16, which rounds positions to a quarter of a pixel.
    source = _pixel_centres(size, flow.device) + flow * (-2 / size)
    return nn.functional.grid_sample(pictures, source.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


@cache
def _pixel_centres(size: int, device: torch.device) -> Tensor:
    centres = np.arange(1, 2 * size, 2, dtype=np.float32) / size - 1
    with torch.inference_mode(False):
        return torch.from_numpy(np.stack(np.meshgrid(centres, centres))[None]).to(device)


def _products(before: Tensor, after: Tensor, applied: Tensor | None = None) -> Tensor:
    """Return each pixel's five terms of the least squares, counting the motion already ``applied`` to ``before``."""
    dx, dy = slopes((before + after) * 0.5)
    dt = after - before
    if applied is not None:
        across, down = applied.split(1, dim=1)
        dt = dt - dx * across - dy * down
    return torch.cat([dx * dx, dx * dy, dy * dy, dx * dt, dy * dt], dim=1)


def _solve(means: Tensor, damping: Tensor | float) -> Tensor:
    """Return the motion of each window, given its means of ``_products``."""
    xx, xy, yy, xt, yt = means.split(1, dim=1)
    xx, yy = xx + damping, yy + damping
    return torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)
