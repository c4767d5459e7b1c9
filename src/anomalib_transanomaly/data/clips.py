"""Every clip of some videos, in order, with each frame decoded and resized once."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from anomalib_transanomaly.networks import Resize
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.video import Frame, Video, VideoError, clocked_frames
from anomalib_transanomaly.video.resizing import resized

from .batch import ClipBatch, spacing_field
from .labels import LabelledVideo
from .masks import open_masks
from .reading_ahead import chained_ahead

logger = logging.getLogger(__name__)

_NEAREST = cv2.INTER_NEAREST_EXACT
_CLIPS_AHEAD = 192  # for each reading thread: about 150 MB in colour


class ResizedFrame(NamedTuple):
    """A frame at the model's size, and whether it follows on from the one before. See ``Frame`` for its spacing."""

    number: int
    pixels: Tensor
    follows: bool
    spacing: float


@dataclass(frozen=True)
class ClipSpec:
    """The clips that a model needs.

    Attributes:
        resize: The model's, whose size and channels the frames get.
        frame_rate: The rate that the model learnt, if it has learnt one.
        allow_slower: Whether to score video that has too few frames a second.
        sample_length: Frames in a training sample.
        batch_size: Samples in a training batch.
        eval_batch_size: Clips in any other batch.
        calibrates_on_all: Calibration scores the training frames too.
    """

    resize: Resize
    frame_rate: float | None
    allow_slower: bool
    sample_length: int
    batch_size: int
    eval_batch_size: int
    calibrates_on_all: bool = False

    def resized(self, frames: Iterable[Frame]) -> Iterator[ResizedFrame]:
        """Yield the frames that the model is to see, of those that a clock has marked."""
        follows = False
        for frame in frames:
            follows &= not frame.ends_history
            if (image := frame.model_input) is not None:
                pixels = torch.from_numpy(resized(image, self.resize.size, self.resize.channels))
                yield ResizedFrame(frame.index, pixels, follows, frame.spacing)
                follows = True


def clips_of(frames: Tensor) -> Tensor:
    """View consecutive frames (N, C, H, W) as overlapping clips (N - 4, 5, C, H, W), without copying."""
    return frames.unfold(0, CLIP_LENGTH, 1).movedim(-1, 1)


def moved(clips: Tensor, device: torch.device) -> Tensor:
    """Copy clips to a device without waiting. Overlapping ones cross as one run, and stay views of it."""
    overlap = clips.stride(0) == clips.stride(1)
    frames = torch.cat([clips[0, :-1], clips[:, -1]]) if overlap else clips
    frames = (frames.pin_memory() if device.type == "cuda" else frames).to(device, non_blocking=True)
    return clips_of(frames) if overlap else frames


class ScoredClips(IterableDataset[ClipBatch]):
    """Batches of consecutive clips. No batch spans two videos.

    Args:
        videos: What to read.
        spec: The clips to cut from it.
        problems: Where to note what could not be read.
        rank: This process takes the ``rank``-th of ``world_size`` equal parts of every video.
        world_size: The number of processes.
        threads: How many videos to read at once, ahead of their use; 0 to read each batch when it is asked for.

    Attributes:
        times: By video name, the time of each frame read so far, scored or not.
    """

    def __init__(
        self,
        videos: Sequence[LabelledVideo],
        spec: ClipSpec,
        problems: list[VideoError],
        rank: int,
        world_size: int,
        threads: int = 0,
    ) -> None:
        self._threads = threads
        self.times: dict[str, list[float | None]] = {}
        self._problems = problems
        self._spec = spec
        self._is_last_rank = rank == world_size - 1
        self._parts = []
        for item in videos:
            length = item.video.count_frames() if item.labels is None else len(item.labels)
            start, stop = (max(0, length - CONTEXT) * part // world_size + CONTEXT for part in (rank, rank + 1))
            self._parts.append((item, range(start if rank else 0, stop)))

    def __len__(self) -> int:
        """Return the most clips that there can be; damaged or thinned video gives fewer."""
        return sum(len(part) for _, part in self._parts)

    @property
    def batch_count(self) -> int:
        """The most batches that there can be."""
        return sum(math.ceil(len(part) / self._spec.eval_batch_size) for _, part in self._parts)

    def __iter__(self) -> Iterator[ClipBatch]:
        videos = (self._batches(item, part) for item, part in self._parts)
        if not self._threads:
            return chain.from_iterable(videos)
        return chained_ahead(videos, self._threads, math.ceil(_CLIPS_AHEAD / self._spec.eval_batch_size))

    def _batches(self, item: LabelledVideo, part: range) -> Iterator[ClipBatch]:
        mask_of = open_masks(item.masks) if item.masks else None
        clips = self._clips(item.video, part)
        while chunk := list(islice(clips, self._spec.eval_batch_size)):
            numbers = [clip[-1].number for clip in chunk]
            images = _stack(chunk)
            batch = ClipBatch(
                image=images,
                frames=torch.tensor(numbers),
                video_path=[item.video.name] * len(chunk),
                gt_label=None if item.labels is None else torch.from_numpy(item.labels.take(numbers, mode="clip")),
                spacing=spacing_field(torch.tensor([clip[-1].spacing for clip in chunk])),
            )
            if mask_of:
                size = (images.shape[-1], images.shape[-2])
                masks = [cv2.resize(mask_of(n).view(np.uint8), size, interpolation=_NEAREST) for n in numbers]
                batch.gt_mask = torch.from_numpy(np.stack(masks))
            yield batch

    def _clips(self, video: Video, part: range) -> Iterator[tuple[ResizedFrame, ...]]:
        clip: deque[ResizedFrame] = deque(maxlen=CLIP_LENGTH)
        for frame in self._spec.resized(self._frames(video)):
            if frame.number >= part.stop and not self._is_last_rank:
                return
            if not frame.follows:
                clip.clear()
            clip.append(frame)
            if len(clip) == CLIP_LENGTH and frame.number >= part.start:
                yield tuple(clip)

    def _frames(self, video: Video) -> Iterator[Frame]:
        times = self.times[video.name] = []
        try:
            for frame in clocked_frames(video, self._spec.frame_rate, allow_slower=self._spec.allow_slower):
                times.append(frame.time_s)
                yield frame
        except VideoError as error:
            logger.warning("%s", error)
            self._problems.append(error)


def _stack(clips: list[tuple[ResizedFrame, ...]]) -> Tensor:
    frames = [*clips[0][:-1], *(clip[-1] for clip in clips)]
    if all(clip[0] is frame for clip, frame in zip(clips, frames, strict=False)):
        return clips_of(torch.stack([frame.pixels for frame in frames]))
    return torch.stack([torch.stack([frame.pixels for frame in clip]) for clip in clips])
