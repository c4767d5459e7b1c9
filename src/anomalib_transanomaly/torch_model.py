"""Frames in, prediction and error map out."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from anomalib.data import InferenceBatch
from einops import rearrange
from torch import Tensor, nn

from .errors import UsageError
from .networks import Generator, Resize, State
from .settings import CLIP_LENGTH, CONTEXT, Settings

_ERROR_FLOOR = 1e-10  # a perfect prediction is 100 dB, not infinity


class TrainingOutput(NamedTuple):
    """What the losses need of a batch of samples. Frames lie in [-1, 1].

    Attributes:
        predicted: Consecutive frames, (T, B, C, H, W).
        real: The frames that they predict.
        paces: If there is a pace head: its logits and the last change of each context, at normal and double speed.
    """

    predicted: Tensor
    real: Tensor
    paces: Sequence[tuple[Tensor, Tensor]] = ()


def signed(frames: Tensor) -> Tensor:
    """Map frames from [0, 1] to the networks' [-1, 1]."""
    return frames * 2 - 1


def channel_mean(maps: Tensor) -> Tensor:
    """Average maps (N, C, H, W) over their channels, at no cost if there is one."""
    return maps if maps.shape[1] == 1 else maps.mean(dim=1, keepdim=True)


def squared_error(predicted: Tensor, real: Tensor) -> Tensor:
    """Return each pixel's squared error (N, 1, H, W) on the scale of [0, 1], given frames in [-1, 1]."""
    return channel_mean((predicted - real).square() / 4)


def decibels(mean_square: Tensor) -> Tensor:
    """Return a mean square in dB."""
    return 10 * torch.log10(mean_square + _ERROR_FLOOR)


def psnr(error: Tensor) -> Tensor:
    """Return each frame's PSNR, given its squared errors (N, ...)."""
    return -decibels(error.flatten(1).mean(dim=1))


def windows(state: State, length: int, step: int = 1) -> list[State]:
    """From the state of consecutive frames, cut every run of ``length`` frames that lie ``step`` apart.

    Returns:
        The state of every run's first frame, then of every run's second, and so on.
    """
    return [
        {name: part[age * step : (age + 1 - length) * step or None] for name, part in state.items()}
        for age in range(length)
    ]


def check_clips(clips: Tensor) -> None:
    """Refuse a tensor that is not a batch of clips."""
    if clips.ndim != 5 or clips.shape[1] != CLIP_LENGTH:
        raise UsageError(f"Expected clips of shape (B, {CLIP_LENGTH}, 3, H, W), not {tuple(clips.shape)}")


class TransAnomalyModel(nn.Module):
    """Predicts each frame from the four before it and measures the error.

    Attributes:
        trained_steps: The iterations that the weights have had.
        frame_rate: Of the training video; 0 if it had none.

    Example:
        >>> model = TransAnomalyModel(PRESETS["fast"])
        >>> model(torch.rand(2, 5, 3, 240, 360)).anomaly_map.shape
        torch.Size([2, 1, 256, 256])
    """

    trained_steps: Tensor
    frame_rate: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.resize = Resize(size=settings.image_size, channels=settings.channels)
        self.generator = Generator(
            image_size=settings.image_size,
            channels=settings.channels,
            context=CONTEXT,
            fold=settings.fold,
            widths=settings.widths,
            decoder_widths=settings.decoder_widths,
            skip_kernel=settings.skip_kernel,
            dim=settings.dim,
            num_heads=settings.num_heads,
            mlp_ratio=settings.mlp_ratio,
            temporal_depth=settings.temporal_depth,
            spatial_depth=settings.spatial_depth,
            predict_change=settings.predict_change,
            has_pace_head=bool(settings.pace_weight),
        ).to(memory_format=torch.channels_last)
        self.register_buffer("trained_steps", torch.tensor(0))
        self.register_buffer("frame_rate", torch.tensor(0.0))

    @property
    def known_frame_rate(self) -> float | None:
        """The training video's rate, if it had one."""
        return round(self.frame_rate.item(), 4) or None

    def forward(self, clips: Tensor) -> InferenceBatch:
        """Score the last frame of clips (B, 5, 3, H, W) in [0, 1]: minus its PSNR, and its squared error."""
        check_clips(clips)
        output = self.predict_samples(clips)
        error = squared_error(output.predicted[0], output.real[0])
        return InferenceBatch(pred_score=-psnr(error), anomaly_map=error)

    def predict_samples(self, samples: Tensor) -> TrainingOutput:
        """Predict every frame of samples (B, T, C, H, W) from the fifth on, encoding each frame once."""
        batch, generator = len(samples), self.generator
        frames = signed(self.resize(rearrange(samples, "b t c h w -> (t b) c h w")))
        state = {"frame": frames[:-batch], **generator.encode(frames[:-batch])}
        context = windows(state, CONTEXT, step=batch)
        paces = []
        for played in (context, windows(state, CONTEXT, step=2 * batch)):
            if len(played[0]["frame"]) and (logits := generator.pace_logits(played)) is not None:
                paces.append((logits, played[-1]["frame"] - played[-2]["frame"]))
        predicted = generator.to_frame(generator.decode(context), context[-1]["frame"])
        predicted, real = (
            rearrange(each, "(t b) c h w -> t b c h w", b=batch) for each in (predicted, frames[CONTEXT * batch :])
        )
        return TrainingOutput(predicted, real, paces)
