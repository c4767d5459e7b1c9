"""Frames in, prediction and error map out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from anomalib.data import InferenceBatch
from torch import Tensor, nn

from .errors import UsageError
from .networks import Encoding, Generator, OpticalFlow
from .networks.flow import channel_mean
from .presets import CLIP_LENGTH, CONTEXT, Settings
from .resize import Resize

_ERROR_FLOOR = 1e-10  # a perfect prediction is 100 dB, not infinity


def decibels(mean_square: Tensor) -> Tensor:
    """Return minus the PSNR, for a mean squared error of values in [0, 1]."""
    return 10 * torch.log10(mean_square + _ERROR_FLOOR)


class Comparison(NamedTuple):
    """Frames beside their predictions, in fp32.

    Attributes:
        prediction: (B, C, H, W), in [0, 1].
        error: Squared, averaged over channels: (B, 1, H, W).
        flow: The mean motion in each half of each clip, (B, 2, 2, H / 4, W / 4), if the model measures it.
        pace: The logits (B, 1, h, w) that each place looks sped up, if the model judges it.
    """

    prediction: Tensor
    error: Tensor
    flow: Tensor | None = None
    pace: Tensor | None = None


class Rehearsal(NamedTuple):
    """What the losses need of a batch of samples. Frames lie in [-1, 1].

    Attributes:
        predicted: Consecutive frames, (T, B, C, H, W).
        real: The frames that they predict.
        paces: If the model judges pace: its logits and the last change of each context, at normal and double speed.
    """

    predicted: Tensor
    real: Tensor
    paces: Sequence[tuple[Any, Tensor]] = ()


@dataclass
class History:
    """The encodings of a stream's last frames, oldest first."""

    encodings: Sequence[Encoding] = ()

    def leads_to(self, context: Tensor) -> bool:
        """Tell whether these are the encodings of frames (4, C, H, W) in [0, 1]."""
        known = [encoding[0] for encoding in self.encodings]
        return len(known) == CONTEXT and torch.equal(torch.cat(known), _signed(context))


def _signed(frames: Tensor) -> Tensor:
    return frames * 2 - 1


def sliding_context(encoding: Encoding, streams: int = 1, speed: int = 1) -> list[Encoding]:
    """From consecutive frames, time-major over ``streams``, cut every context of four frames ``speed`` apart."""
    step = streams * speed
    return [[part[age * step : (age + 1 - CONTEXT) * step or None] for part in encoding] for age in range(CONTEXT)]


def split_run(encoding: Encoding) -> list[Encoding]:
    """From consecutive frames, cut the five encodings of every clip: the context, then the target."""
    return [*sliding_context([part[:-1] for part in encoding]), [part[CONTEXT:] for part in encoding]]


def preceding(frames: Tensor, history: Sequence[Encoding] = ()) -> Tensor:
    """Return the frame before each of consecutive resized frames, in [-1, 1]. A stream's first is its own."""
    return torch.cat([history[-1][0] if history else _signed(frames[:1]), _signed(frames[:-1])])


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
            skip_kernel=settings.skip_kernel,
            dim=settings.dim,
            num_heads=settings.num_heads,
            mlp_ratio=settings.mlp_ratio,
            temporal_depth=settings.temporal_depth,
            spatial_depth=settings.spatial_depth,
            predict_change=settings.predict_change,
            judge_pace=bool(settings.pace_weight),
        ).to(memory_format=torch.channels_last)
        self.flow = OpticalFlow(image_size=settings.image_size) if settings.scoring == "motion" else None
        self.register_buffer("trained_steps", torch.tensor(0))
        self.register_buffer("frame_rate", torch.tensor(0.0))

    @property
    def known_frame_rate(self) -> float | None:
        """The training video's rate, if it had one."""
        return round(self.frame_rate.item(), 4) or None

    def forward(self, clips: Tensor) -> InferenceBatch:
        """Score the last frame of clips (B, 5, 3, H, W) in [0, 1]: minus its PSNR, and its squared error."""
        error = self.compare_clips(clips).error
        return InferenceBatch(pred_score=decibels(error.mean(dim=(1, 2, 3))), anomaly_map=error)

    def predict_samples(self, samples: Tensor) -> Rehearsal:
        """Predict every frame of samples (B, T, C, H, W) from the fifth on, encoding each frame once."""
        batch = len(samples)
        frames = _signed(self.resize(samples.transpose(0, 1).flatten(0, 1)))  # (T B, C, H, W)
        encoding = self.generator.encode(frames[:-batch])
        context = sliding_context(encoding, batch)
        paces = []
        if self.generator.pace_head is not None:
            for played in (context, sliding_context(encoding[:2], batch, speed=2)):
                paces.append((self.generator.judge_pace(played), played[-1][0] - played[-2][0]))
        predicted, real = self.generator.predict(context), frames[CONTEXT * batch :]
        return Rehearsal(predicted.unflatten(0, (-1, batch)), real.unflatten(0, (-1, batch)), paces)

    def encode(self, frames: Tensor, previous: Tensor) -> Encoding:
        """Encode resized frames. ``previous`` holds the frame ``preceding`` each."""
        frames = _signed(frames)
        encoding = self.generator.encode(frames)
        if self.flow is None:
            return encoding
        with torch.autocast(frames.device.type, enabled=False):
            return [*encoding, self.flow(previous, frames)]

    def compare(self, context: Sequence[Encoding], target: Encoding) -> Comparison:
        """Predict frames from the encodings of the four before each, and compare."""
        flow = None
        if self.flow is not None:
            first, second, third, fourth = (encoding[-1] for encoding in (*context[1:], target))
            flow = torch.stack([first + second, third + fourth], dim=1) / 2
            context = [encoding[:-1] for encoding in context]
        predicted = self.generator.predict(context)
        error = channel_mean((predicted - target[0]).square() / 4)
        return Comparison((predicted + 1) / 2, error, flow, self.generator.judge_pace(context))

    def encode_run(self, frames: Tensor, history: Sequence[Encoding] = ()) -> Encoding:
        """Encode consecutive resized frames that follow ``history``."""
        return self.encode(frames, preceding(frames, history))

    def compare_run(self, encoding: Encoding) -> Comparison:
        """Compare every frame of an encoded run from its fifth on."""
        *context, target = split_run(encoding)
        return self.compare(context, target)

    def advance(self, frames: Tensor, history: History) -> Comparison | None:
        """Compare a stream's next resized frames, as far as they have four before them, and update its history."""
        known = history.encodings
        new = self.encode_run(frames, known)
        newest = [[part[at : at + 1] for part in new] for at in range(len(frames))[-CONTEXT:]]
        history.encodings = [*known, *newest][-CONTEXT:]
        if len(known) + len(frames) < CLIP_LENGTH:
            return None
        if len(frames) == 1:
            return self.compare(known, new)
        return self.compare_run([torch.cat(parts) for parts in zip(*known, new, strict=True)] if known else new)

    def compare_clips(self, clips: Tensor, history: History | None = None) -> Comparison:
        """Compare the last frame of each clip. Frames shared with a neighbour or ``history`` are encoded once."""
        if clips.ndim != 5 or clips.shape[1] != CLIP_LENGTH:
            raise UsageError(f"Expected clips of shape (B, {CLIP_LENGTH}, 3, H, W), not {tuple(clips.shape)}")
        history = history or History()
        starts = [0]
        if clips.stride(0) != clips.stride(1):  # otherwise they are views of one run
            starts += [at for at in range(1, len(clips)) if not torch.equal(clips[at - 1, 1:], clips[at, :-1])]
        comparisons = []
        for start, stop in pairwise([*starts, len(clips)]):
            frames = self.resize(torch.cat([clips[start, :-1], clips[start:stop, -1]]))
            if history.leads_to(frames[:CONTEXT]):
                frames = frames[CONTEXT:]
            else:
                history.encodings = ()
            comparisons.append(self.advance(frames, history))
        fields = zip(*filter(None, comparisons), strict=True)
        return Comparison._make(None if parts[0] is None else torch.cat(parts) for parts in fields)
