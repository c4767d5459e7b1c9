"""Normal video: a bounded sample of it, split into frames to train on and frames held out for calibration."""

import bisect
import logging
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import Survey
from anomalib_transanomaly.scene.background import Background
from anomalib_transanomaly.scene.routine import learn_looks
from anomalib_transanomaly.scene.view import View
from anomalib_transanomaly.settings import ASSUMED_RATE, CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.video import Clock, Video, VideoError, check_rate_suffices

from .batch import ClipBatch, spacing_field
from .cache import FrameCache, FrameRun
from .clips import ClipSpec, ResizedFrame, clips_of
from .sampling import chosen_by_activity

logger = logging.getLogger(__name__)

MAX_FRAMES = 16_384  # bounds the cache, and holds all of Avenue, the largest set in the paper
_SEGMENT_FRAMES = 256  # decoded at one go, when first needed
_SAMPLED_SEGMENT_FRAMES = 128  # shorter, so that more of a long recording's incidents get one
_HELD_OUT = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over (0, 1)


@dataclass(frozen=True)
class _Segment:
    video: Video
    start: int
    stop: int
    estimated_length: int  # at the training rate
    weight: float = 1.0


@dataclass(frozen=True)
class NormalRun:
    """Consecutive normal frames, of which all but the first four can be scored.

    Attributes:
        video_name: Where they are from.
        numbers: Of the frames that can be scored.
        spacings: Likewise.
        weight: How many such runs it stands for, in footage of which only a sample is kept.
    """

    cache: FrameCache
    cached: FrameRun
    video_name: str
    numbers: np.ndarray
    spacings: np.ndarray
    weight: float

    @property
    def frames(self) -> Tensor:
        """The frames (N, C, H, W), in [0, 1]."""
        frames = self.cache.read(self.cached)
        return frames.float() if frames.is_floating_point() else frames / 255


@dataclass(frozen=True)
class _Split:
    whole: list[NormalRun]
    training: list[FrameRun]
    held_out: list[NormalRun]


class NormalFootage:
    """Cuts videos into segments, keeps at most ``MAX_FRAMES`` of them, and holds out a block of each.

    Attributes:
        frame_rate: The model's rate if it has one, or else the median of the videos' rates.
        rate: The same, or an assumed one if the videos have none.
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
        self.rate = self.frame_rate or ASSUMED_RATE
        self._videos = [video for video in videos if self._is_fast_enough(video)]
        self.segments = [segment for video in self._videos for segment in self._cut(video, _SEGMENT_FRAMES)]
        if not self.segments:
            raise self.too_short()
        if sum(segment.estimated_length for segment in self.segments) > MAX_FRAMES:
            self.segments = self._busiest_segments()
            logger.info("Using %d segments of the normal video, chosen by what happens in them.", len(self.segments))
        self._splits: dict[int, _Split] = {}
        self._cache = FrameCache()

    @cached_property
    def survey(self) -> Survey:
        """Looks from all of the video."""
        return Survey(self._videos, self.rate)

    @cached_property
    def looks(self) -> tuple[Background, View]:
        """What those teach."""
        if not len(self.survey):
            raise self.too_short()
        return learn_looks(self.survey)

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
                run, start = starts[offset % len(starts)]
                return _to_bytes(self._cache.read(run.part(start, start + length)))
        raise self.too_short()

    def training_runs(self) -> Iterator[Tensor]:
        """Yield the runs of consecutive frames (N, C, H, W) that are trained on."""
        for at in range(len(self.segments)):
            yield from (_to_bytes(self._cache.read(run)) / 255 for run in self._split(at).training)

    def held_out_runs(self) -> Iterator[NormalRun]:
        """Yield the block of each run that, from its fifth frame on, is never trained on."""
        return (run for at in range(len(self.segments)) for run in self._split(at).held_out)

    def whole_runs(self) -> Iterator[NormalRun]:
        """Yield every run of consecutive frames, in order of time."""
        return (run for at in range(len(self.segments)) for run in self._split(at).whole)

    def _busiest_segments(self) -> list[_Segment]:
        segments, activity = [], []
        for video, recording in zip(self._videos, self.survey.recordings, strict=True):
            for segment in self._cut(video, _SAMPLED_SEGMENT_FRAMES):
                first, last = (bisect.bisect_left(recording.numbers, at) for at in (segment.start, segment.stop))
                segments.append(segment)
                activity.append(max(recording.activity[first:last], default=0))
        count = MAX_FRAMES * len(segments) // sum(segment.estimated_length for segment in segments)
        return [replace(segments[at], weight=weight) for at, weight in chosen_by_activity(activity, count).items()]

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

    def _cut(self, video: Video, frames: int) -> Iterator[_Segment]:
        thinning = max(1.0, video.rate / self.frame_rate) if video.rate and self.frame_rate else 1.0
        count = math.ceil(video.estimated_length / thinning / frames)
        for start, stop in pairwise(video.estimated_length * at // count for at in range(count + 1)):
            yield _Segment(video, start, stop, math.ceil((stop - start) / thinning))

    def _split(self, at: int) -> _Split:
        if at not in self._splits:
            segment, split, length = self.segments[at], _Split([], [], []), self.spec.sample_length
            for run in self._decode(segment):
                count = max(1, round(len(run) * _HELD_OUT))
                start = CONTEXT + round((at + 1) * _GOLDEN % 1 * (len(run) - CONTEXT - count))
                if max(start, len(run) - start - count) < length:
                    start = len(run) - count
                # Eight bits are enough to learn from, but their rounding would shift the threshold of clean video.
                split.whole.append(whole := self._cached(segment, run, is_exact=self.spec.calibrates_on_all))
                split.held_out.append(self._cached(segment, run[start - CONTEXT : start + count], is_exact=True))
                parts = whole.cached.part(0, start), whole.cached.part(start + count, len(run))
                split.training.extend(part for part in parts if part.length >= length)
            self._splits[at] = split
        return self._splits[at]

    def _cached(self, segment: _Segment, run: list[ResizedFrame], *, is_exact: bool) -> NormalRun:
        cached = self._cache.add(torch.stack([frame.pixels if is_exact else _to_bytes(frame.pixels) for frame in run]))
        numbers, spacings = (
            np.array(each) for each in zip(*((f.number, f.spacing) for f in run[CONTEXT:]), strict=True)
        )
        return NormalRun(self._cache, cached, segment.video.name, numbers, spacings, segment.weight)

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
    return frame.float().mul_(255).round_().byte() if frame.is_floating_point() else frame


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
            all_spacings = torch.tensor(run.spacings, dtype=torch.float32)
            for clips, spacings in zip(clips_of(run.frames).split(size), all_spacings.split(size), strict=True):
                labels = torch.zeros(len(clips), dtype=torch.bool)
                yield ClipBatch(image=clips, gt_label=labels, spacing=spacing_field(spacings))
