"""The one resize, the same in training and in every export."""

import torch
from torch import Tensor, nn

_LUMA = (0.299, 0.587, 0.114)


class Resize(nn.Module):
    """Box-averages by a whole factor until a side is at most twice ``size``, then interpolates bilinearly.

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
        with torch.autocast(frames.device.type, enabled=False):
            pixels = frames.permute(0, 2, 3, 1)  # (N, H, W, 3), the order in which decoders leave them
            count, height, width = pixels.shape[:3]
            down, across = ((side + 2 * self.size - 1) // (2 * self.size) for side in (height, width))
            rows, columns = height // down, width // across
            # Rows first: they are contiguous, and a large frame is small before it becomes floats.
            if is_traced:
                pixels = pixels[:, : rows * down].reshape(count, rows, down, -1).float().sum(dim=2)
            elif down > 1:
                pixels = sum(
                    (pixels[:, row : rows * down : down] for row in range(1, down)),
                    _widen(pixels[:, : rows * down : down]),
                )
            pixels = pixels.reshape(count, rows, width, -1).float()
            if self.channels == 1:
                pixels = pixels @ torch.tensor(_LUMA, device=frames.device)[:, None]
            if is_traced or across > 1:
                pixels = (
                    pixels[:, :, : columns * across].reshape(count, rows, columns, across, self.channels).sum(dim=3)
                )
            small = nn.functional.interpolate(pixels.permute(0, 3, 1, 2), (self.size, self.size), mode="bilinear")
            return small * scale / (down * across)


def _widen(pixels: Tensor) -> Tensor:
    return pixels if pixels.is_floating_point() else pixels.short()
