"""The one resize, the same in training and in every export."""

from functools import cache

import torch
from einops import rearrange
from torch import Tensor, nn

from .precision import full_precision

_LUMA = (0.299, 0.587, 0.114)


class Resize(nn.Module):
    """Box-averages by the whole factor between a side and ``size``, then interpolates bilinearly.

    Every pixel counts, as with antialiasing, but unlike torch's antialiasing it survives export and costs little.
    """

    def __init__(self, *, size: int, channels: int) -> None:
        super().__init__()
        self.size = size
        self.channels = channels

    def forward(self, frames: Tensor) -> Tensor:
        """Return (N, channels, size, size) in [0, 1], from RGB frames (N, 3, H, W), uint8 or in [0, 1]."""
        scale = 1 / 255 if frames.dtype == torch.uint8 else 1.0
        is_traced = torch.jit.is_tracing()  # a graph serves every size, so it takes no short cuts
        if not is_traced and frames.shape[1:] == (self.channels, self.size, self.size) and scale == 1:
            return frames
        with full_precision(frames.device):
            pixels = rearrange(frames, "n c h w -> n h w c")  # the order in which decoders leave them
            down, across = (_at_least_one(side // self.size) for side in pixels.shape[1:3])
            # Sums along an outer axis vectorise, so the rows go first and the columns after a transposition.
            planes = rearrange(_box_sum(pixels, down), "n h w c -> n w c h")
            if self.channels == 1:
                planes = _grey(planes)
            planes = rearrange(_box_sum(planes, across), "n w c h -> n c w h")
            planes = rearrange(_interpolate(planes, self.size, scale / across), "n c w h -> n c h w").contiguous()
            return _interpolate(planes, self.size, 1 / down)


def _grey(planes: Tensor) -> Tensor:
    luma = _luma(planes.device)
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():  # OpenVINO would run a product in bfloat16
        return (luma.T * planes).sum(dim=2, keepdim=True)
    return luma @ planes


@cache
def _luma(device: torch.device) -> Tensor:
    """Loaders resize on the CPU while the model is on a GPU, so this cannot be a buffer."""
    with torch.inference_mode(False):
        return torch.tensor([_LUMA], device=device)


def _at_least_one(factor: int) -> int:
    return factor + 1 // (factor + 1)  # a trace would freeze the choice that max() makes


def _interpolate(planes: Tensor, size: int, gain: float) -> Tensor:
    """Interpolate linearly along axis 2. OpenVINO's own interpolation is slower, and will not stay in f32."""
    length, unit = planes.shape[2], 2 * size
    # Positions are whole numbers of 1 / unit: a runtime that picks bfloat16 would round floats by whole pixels.
    sources = (torch.arange(1, unit, 2, device=planes.device) * length - size).clamp(min=0)
    before = sources // unit
    share = (sources - before * unit)[:, None] / unit
    after = (before + 1).clamp(max=length - 1)
    return planes.index_select(2, before) * (gain - gain * share) + planes.index_select(2, after) * (gain * share)


def _box_sum(pixels: Tensor, factor: int) -> Tensor:
    """Sum each ``factor`` neighbours along axis 1, as floats, dropping the few that are left over."""
    count, length, *rest = pixels.shape
    boxes = pixels[:, : length // factor * factor].reshape(count, length // factor, factor, -1)
    if torch.jit.is_tracing():
        sums = boxes.float().sum(dim=2)
    else:  # a large frame is small before it becomes floats
        first, *others = boxes.unbind(2)
        sums = sum(others, first.short() if others and first.dtype == torch.uint8 else first).float()
    return sums.reshape(count, length // factor, *rest)
