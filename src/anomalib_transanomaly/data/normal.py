"""Normal video: a bounded sample of it, split into frames to train on and frames held out for calibration."""

import bisect
import logging
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.video import Clock, Video, VideoError, check_rate_suffices

from .batch import ClipBatch, spacing_field
from .cache import FrameCache, FrameRun
from .clips import ClipSpec, ResizedFrame, clips_of

logger = logging.getLogger(__name__)

MAX_FRAMES = 16_384  # bounds the cache, and holds all of Avenue, the largest set in the paper
_SEGMENT_FRAMES = 256  # decoded at one go, when first needed
_HELD_OUT = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over (0, 1)


@dataclass(frozen=True)
class _Segment:
    video: Video
    start: int
    stop: int | None
    estimated_length: int  # at the training rate


@dataclass(frozen=True)
class _Split:
    training: list[FrameRun]
    held_out: list[tuple[FrameRun, list[float]]]  # with the spacing of each clip


class HeldOutRun(NamedTuple):
    """Consecutive frames (N, C, H, W) that, from the fifth on, are never trained on, and their N - 4 spacings."""

    frames: Tensor
    spacings: Tensor


class NormalFootage:
    """Cuts videos into segments, keeps at most ``MAX_FRAMES`` of them, and holds out a block of each.

    Attributes:
        frame_rate: The model's rate if it has one, or else the median of the videos' rates.
    """

    def __init__(self, videos: Sequence[Video], spec: ClipSpec) -> None:
        self.spec = spec
        self._needed = spec.sample_length + CLIP_LENGTH
        videos = [video for video in videos if self._is_long_enough(video)]
        rates = [video.rate for video in videos if video.rate]
        self.frame_rate = spec.frame_rate or (statistics.median_low(rates) if rates else None)
        if videos and not self.frame_rate:
            logger.warning(
                "The normal video has no frame rate, so the model cannot check a source's; see --data.frame_rate"
            )
        segments = [segment for video in videos if self._is_fast_enough(video) for segment in self._cut(video)]
        if not segments:
            raise self.too_short()
        kept = math.ceil(len(segments) * MAX_FRAMES / sum(segment.estimated_length for segment in segments))
        if kept < len(segments):
            segments = [segments[at] for at in np.linspace(0, len(segments) - 1, kept, dtype=int)]
            logger.info("Using %d segments spread evenly over the normal video.", kept)
        self.segments = segments
        self._splits: dict[int, _Split] = {}
        self._cache = FrameCache()

    def too_short(self) -> UsageError:
        """Return the error for footage that gives no sample."""
        return UsageError(f"No normal video can be used: one must have {self._needed} consecutive frames or more")

    def is_grey(self) -> bool:
        """Tell whether the start of the footage has no colour beyond a codec's noise."""
        frames = next(self.training_runs(), None)
        if frames is None:
            raise self.too_short()
        chroma = frames[0].amax(dim=0) - frames[0].amin(dim=0)
        return chroma.quantile(0.999).item() < 10 / 255

    def sample(self, segment: int, offset: int) -> Tensor:
        """Return a training sample (T, C, H, W) of a segment, or of the next one that has any."""
        length = self.spec.sample_length
        for at in range(segment, segment + len(self.segments)):
            runs = self._split(at % len(self.segments)).training
            if starts := [(run, start) for run in runs for start in range(run.length - length + 1)]:
                return self._cache.read(*starts[offset % len(starts)], length)
        raise self.too_short()

    def training_runs(self) -> Iterator[Tensor]:
        """Yield the runs of consecutive frames (N, C, H, W) that are trained on."""
        for at in range(len(self.segments)):
            yield from (self._cache.read(run) / 255 for run in self._split(at).training)

    def held_out_runs(self) -> Iterator[HeldOutRun]:
        """Yield the held-out block of each run of consecutive frames."""
        for at in range(len(self.segments)):
            for run, spacings in self._split(at).held_out:
                yield HeldOutRun(self._cache.read(run).float(), torch.tensor(spacings))

    def _is_long_enough(self, video: Video) -> bool:
        if video.estimated_length < self._needed:
            logger.warning(
                "%s: left out, with %d frames of the %d needed", video.name, video.estimated_length, self._needed
            )
        return video.estimated_length >= self._needed

    def _is_fast_enough(self, video: Video) -> bool:
        try:
            check_rate_suffices(video, None if self.spec.allow_slower else self.frame_rate)
        except VideoError as error:
            logger.warning("%s; left out", error)
            return False
        return True

    def _cut(self, video: Video) -> Iterator[_Segment]:
        thinning = max(1.0, video.rate / self.frame_rate) if video.rate and self.frame_rate else 1.0
        count = math.ceil(video.estimated_length / thinning / _SEGMENT_FRAMES)
        for start, stop in pairwise(video.estimated_length * at // count for at in range(count + 1)):
            yield _Segment(video, start, stop, math.ceil((stop - start) / thinning))

    def _split(self, at: int) -> _Split:
        if at not in self._splits:
            split = _Split([], [])
            for run in self._decode(self.segments[at]):
                count = max(1, round(len(run) * _HELD_OUT))
                start = CONTEXT + round((at + 1) * _GOLDEN % 1 * (len(run) - CONTEXT - count))
                if max(start, len(run) - start - count) < self.spec.sample_length:
                    start = len(run) - count
                # Eight bits are enough to learn from, but their rounding would shift the threshold of clean video.
                block = run[start - CONTEXT : start + count]
                cached = self._cache.add(torch.stack([frame.pixels for frame in block]))
                split.held_out.append((cached, [frame.spacing for frame in block[CONTEXT:]]))
                for part in (run[:start], run[start + count :]):
                    if len(part) >= self.spec.sample_length:
                        split.training.append(self._cache.add(torch.stack([_to_bytes(frame.pixels) for frame in part])))
            self._splits[at] = split
        return self._splits[at]

    def _decode(self, segment: _Segment) -> list[list[ResizedFrame]]:
        """Return the segment's runs of consecutive frames."""
        video = segment.video
        frames = Clock(video.name, video.rate, self.frame_rate).frames(video.frames(segment.start, segment.stop))
        runs: list[list[ResizedFrame]] = []
        try:
            for count, frame in enumerate(self.spec.resized(frames)):
                if count == 2 * _SEGMENT_FRAMES:  # a header that understates the rate must not fill the disk
                    break
                if not frame.follows:
                    runs.append([])
                runs[-1].append(frame._replace(pixels=frame.pixels.half()))
        except VideoError as error:
            logger.warning("%s", error)
        return [run for run in runs if len(run) >= CLIP_LENGTH]


def _to_bytes(frame: Tensor) -> Tensor:
    return frame.float().mul_(255).round_().byte()


class TrainingSamples(Dataset[Tensor]):
    """Samples (T, C, H, W) of consecutive uint8 frames. Its length is an estimate, since decoding is lazy."""

    def __init__(self, footage: NormalFootage, augmentations: Callable[[Tensor], Tensor] | None = None) -> None:
        self._footage = footage
        self._augmentations = augmentations
        counts = (math.ceil(segment.estimated_length * (1 - _HELD_OUT)) for segment in footage.segments)
        self._starts = [0, *accumulate(counts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Tensor:
        if index >= len(self):
            raise IndexError(index)
        segment = bisect.bisect_right(self._starts, index) - 1
        sample = self._footage.sample(segment, index - self._starts[segment])
        return self._augmentations(sample) if self._augmentations else sample

    @staticmethod
    def collate(samples: list[Tensor]) -> ClipBatch:
        """Stack samples into a batch of floats."""
        return ClipBatch(image=torch.stack(samples))


class HeldOutClips(IterableDataset[ClipBatch]):
    """Batches of the held-out clips, all labelled normal."""

    def __init__(self, footage: NormalFootage) -> None:
        self._footage = footage

    def __iter__(self) -> Iterator[ClipBatch]:
        size = self._footage.spec.eval_batch_size
        for run in self._footage.held_out_runs():
            for clips, spacings in zip(clips_of(run.frames).split(size), run.spacings.split(size), strict=True):
                labels = torch.zeros(len(clips), dtype=torch.bool)
                yield ClipBatch(image=clips, gt_label=labels, spacing=spacing_field(spacings))
