"""Pictures of what the model saw."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from anomalib_transanomaly.scoring.psnr import worst_windows
from anomalib_transanomaly.video import Image

_BOXES = 4
_FULL_SCALE_ERROR = 0.25  # of the grey range
_BOX_COLOUR = (255, 48, 48)


def _to_image(frame: Tensor) -> Image:
    pixels = frame.clamp(0, 1).mul(255).round().to(torch.uint8).expand(3, -1, -1).permute(1, 2, 0)
    return np.ascontiguousarray(pixels.numpy())


def frame_panels(frame: Tensor, prediction: Tensor, window: tuple[int, int], caption: str) -> Image:
    """Return a frame (C, H, W), its prediction, the error and the worst windows (thicker for worse), side by side."""
    error = (frame - prediction).square().mean(dim=0, keepdim=True)
    heat = cv2.applyColorMap(_to_image(error.sqrt() / _FULL_SCALE_ERROR), cv2.COLORMAP_INFERNO)
    boxed = _to_image(frame)
    for rank, (x1, y1, x2, y2) in enumerate(worst_windows(error, *window, count=_BOXES)):
        cv2.rectangle(boxed, (x1, y1), (x2 - 1, y2 - 1), _BOX_COLOUR, _BOXES - rank)
    panels = {
        caption: _to_image(frame),
        "prediction": _to_image(prediction),
        "error": heat[..., ::-1],
        "worst windows": boxed,
    }
    titled = []
    for title, panel in panels.items():
        titled.append(cv2.copyMakeBorder(panel, 20, 2, 1, 1, cv2.BORDER_CONSTANT, value=(255, 255, 255)))
        cv2.putText(titled[-1], title, (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return cast("Image", np.hstack(titled))


def score_curve(name: str, frames: Sequence[int], scores: Sequence[float], labels: Sequence[bool]) -> Figure:
    """Plot a video's scores with the threshold, shading the frames labelled anomalous."""
    figure = Figure(figsize=(10, 3))
    axes = figure.add_axes((0.06, 0.15, 0.92, 0.74), xlabel="frame", ylabel="score", ylim=(0, 1))
    axes.set_title(name.encode(errors="replace").decode(), parse_math=False)
    axes.plot(frames, scores, linewidth=1.2, label="score")
    axes.axhline(0.5, color="tab:red", linestyle="--", linewidth=1, label="threshold")
    if any(labels):
        axes.fill_between(
            frames, 0, 1, where=labels, color="tab:red", alpha=0.12, linewidth=0, label="labelled anomalous"
        )
    axes.legend(loc="upper left", ncols=3, frameon=False)
    return figure
