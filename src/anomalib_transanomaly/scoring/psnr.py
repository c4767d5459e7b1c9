"""The paper's two scores."""

from typing import Any

from torch import Tensor

from anomalib_transanomaly.torch_model import psnr

from .filters import Mean, filtered
from .post_processor import CalibratedPostProcessor


def window_errors(error: Tensor, size: int, stride: int) -> Tensor:
    """Return the mean of every window, (B, 1, rows, columns)."""
    return filtered(error, Mean(size, stride))


def worst_windows(error: Tensor, size: int, stride: int, count: int) -> list[tuple[int, int, int, int]]:
    """Return the paper's localisation of one error map (1, H, W): windows as ``x1, y1, x2, y2``, worst first."""
    errors = window_errors(error[None], size, stride)[0, 0]
    corners = (divmod(at, errors.shape[1]) for at in errors.flatten().argsort(descending=True)[:count].tolist())
    return [(x * stride, y * stride, x * stride + size, y * stride + size) for y, x in corners]


class PSNRPostProcessor(CalibratedPostProcessor):
    """Scores a frame by its PSNR.

    Args:
        false_alarm_rate: The share of normal frames that may alarm.
    """

    scoring = "psnr"

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return minus the PSNR."""
        return -psnr(error)


class SlidingWindowPostProcessor(CalibratedPostProcessor):
    """Scores a frame by the PSNR of the worse half of its windows.

    Args:
        window_size: The side of a window, in the model's pixels.
        window_stride: The step between windows.
        false_alarm_rate: The share of normal frames that may alarm.
    """

    scoring = "sliding_window"

    def __init__(self, window_size: int = 64, window_stride: int = 32, false_alarm_rate: float = 0.01) -> None:
        super().__init__(false_alarm_rate)
        self.window_size = window_size
        self.window_stride = window_stride

    def settings(self) -> dict[str, Any]:
        """Return the model settings that stand for this post-processor's attributes."""
        return {**super().settings(), "window_size": self.window_size, "window_stride": self.window_stride}

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return minus the sliding-window PSNR."""
        errors = window_errors(error, self.window_size, self.window_stride).flatten(1)
        return -psnr(errors.topk(max(1, int(errors.shape[1]) // 2)).values)
