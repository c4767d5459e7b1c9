"""What our datamodules share: loaders shaped by the model that they feed."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import cv2
import torch
from anomalib.data import AnomalibDataModule
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import Transform

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.memory import keep_freed_memory
from anomalib_transanomaly.video import Video, VideoError, check_rate_suffices, open_video

from .batch import ClipBatch
from .clips import ClipSpec, ScoredClips, moved
from .labels import LabelledVideo
from .normal import HeldOutClips, NormalFootage, TrainingSamples

logger = logging.getLogger(__name__)

_MOST_READING_THREADS = 4  # more would only wait for Python's lock


class FootageDataModule(AnomalibDataModule):
    """Feeds TransAnomaly from whole videos. Validation is on held-out normal video, never on the test set.

    Loaders run in the training process: a sample is one read from the frame cache, which workers would only slow.

    Attributes:
        frame_rate: Of the videos that have none of their own, such as frame folders.
        problems: What could not be read in this run.
    """

    def __init__(self, train_augmentations: Transform | None = None, frame_rate: float | None = None) -> None:
        # The model's recipe sets the batch sizes.
        super().__init__(train_batch_size=1, eval_batch_size=1, num_workers=0, train_augmentations=train_augmentations)
        self.frame_rate = frame_rate
        self.problems: list[VideoError] = []
        self._footage: NormalFootage | None = None

    @abstractmethod
    def normal_videos(self) -> list[Video]:
        """Return the videos to learn from. There are none if it only has videos to score."""

    @abstractmethod
    def test_videos(self) -> list[LabelledVideo]:
        """Return the videos to score."""

    def open_videos(self, names: Iterable[str]) -> list[Video]:
        """Open videos, naming and leaving out the unreadable ones unless there is no other."""
        videos, errors = [], []
        for name in names:
            try:
                videos.append(open_video(name, self.frame_rate))
            except VideoError as error:
                errors.append(error)
        for problem in errors[0 if videos else 1 :]:
            logger.warning("%s; left out", problem)
        if errors and not videos:
            raise errors[0]
        self.problems += errors
        return videos

    def setup(self, stage: str | None = None) -> None:
        """Check the test videos and their labels now, not after all the training."""
        keep_freed_memory()
        self._footage = None
        self.problems = []
        self._setup(stage)

    def _setup(self, _stage: str | None = None) -> None:
        self._test_videos = self.test_videos()
        self._check_frame_rate_is_used()

    def _check_frame_rate_is_used(self) -> None:
        """Refuse a ``frame_rate`` that no video takes, since each has another of its own."""
        if not (rate := self.frame_rate):
            return
        tested = (item.video for item in self._test_videos)

        def has_it(video: Video) -> bool:
            return math.isclose(video.rate or 0, rate, rel_tol=0.02)

        if not (any(map(has_it, tested)) or any(map(has_it, self.normal_videos()))):
            raise UsageError(
                f"--data.frame_rate is {self.frame_rate:g}, but it serves frame folders, and these videos have another "
                "rate of their own; leave it out"
            )

    def normal_footage(self, spec: ClipSpec) -> NormalFootage | None:
        """Return the normal video, decoded at most once for each run."""
        if self._footage is None or self._footage.spec.resize is not spec.resize:
            videos = self.normal_videos()
            self._footage = NormalFootage(videos, spec) if videos else None
        return self._footage

    def train_dataloader(self) -> DataLoader[torch.Tensor]:
        """Return shuffled training samples."""
        samples = TrainingSamples(self._required_footage(), self.train_augmentations)
        size = self._spec.batch_size
        return DataLoader(samples, size, shuffle=True, collate_fn=samples.collate, drop_last=len(samples) >= size)

    def val_dataloader(self) -> DataLoader[ClipBatch]:
        """Return the held-out normal clips."""
        return DataLoader(HeldOutClips(self._required_footage()), batch_size=None)

    def test_dataloader(self) -> DataLoader[ClipBatch]:
        """Return every clip of the test videos."""
        spec = self._spec
        if not self._test_videos:
            logger.info("There is nothing to test on; --data.test_dir names videos to score.")
        elif not spec.allow_slower:  # one slow video is left out, but if all are, the run is refused
            fastest = max((item.video for item in self._test_videos), key=lambda video: video.rate or math.inf)
            check_rate_suffices(fastest, spec.frame_rate)
        share = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        clips = ScoredClips(self._test_videos, spec, self.problems, *share, threads=self._spare_cores())
        return _ClipLoader(clips, batch_size=None)

    def transfer_batch_to_device(self, batch: ClipBatch, device: torch.device, dataloader_idx: int) -> ClipBatch:
        """Send each frame to a GPU once, from pinned memory."""
        if device.type == "cuda":
            batch.image = moved(batch.image, device)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_footage": None}  # a spawned process fills its own cache

    @property
    def _spec(self) -> ClipSpec:
        spec = getattr(self.trainer and self.trainer.lightning_module, "clip_spec", None)
        if not isinstance(spec, ClipSpec):
            raise UsageError(f"{self.name} takes its frame size from the model: give it to an Engine with TransAnomaly")
        return spec

    def _spare_cores(self) -> int:
        """Return how many cores the model leaves free for reading."""
        is_on_cpu = not self.trainer or self.trainer.strategy.root_device.type == "cpu"
        cores = cv2.getNumberOfCPUs() // (self.trainer.num_devices if self.trainer else 1)
        return max(0, min(_MOST_READING_THREADS, cores - (torch.get_num_threads() if is_on_cpu else 1)))

    def _required_footage(self) -> NormalFootage:
        if (footage := self.normal_footage(self._spec)) is None:
            raise UsageError(f"{self.name} has no normal video to learn from")
        return footage


class _ClipLoader(DataLoader[ClipBatch]):
    """Its length is in batches, for Lightning, and its dataset's in clips, for anomalib's frames a second."""

    dataset: ScoredClips

    def __len__(self) -> int:
        return self.dataset.batch_count
