"""A user's own camera."""

import os
from pathlib import Path

from torchvision.transforms.v2 import Transform

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import Video, find_videos

from .datamodule import FootageDataModule
from .labels import LabelledVideo, assign, frame_labels, read_label_csv


class VideoFolder(FootageDataModule):
    """Trains on unlabelled video of one fixed camera.

    Args:
        normal_dir: A folder of videos or frame folders, or one recording, in which nothing unusual happens.
        test_dir: Videos to score after training.
        labels: A CSV of ``video,start_frame,end_frame`` (0-based, inclusive). A test video with no row is normal.
        train_augmentations: A transform for each resized training sample (T, C, H, W).
        frame_rate: Of frame folders, which have none of their own.

    Example:
        >>> datamodule = VideoFolder("yard/normal", "yard/test", "yard/labels.csv")
    """

    def __init__(
        self,
        normal_dir: str | Path,
        test_dir: str | Path | None = None,
        labels: str | Path | None = None,
        train_augmentations: Transform | None = None,
        frame_rate: float | None = None,
    ) -> None:
        super().__init__(train_augmentations, frame_rate)
        self.normal_dir = normal_dir
        self.test_dir = test_dir
        self.labels = labels

    def normal_videos(self) -> list[Video]:
        """Return the videos in ``normal_dir``, but for those in a ``test_dir`` inside it."""
        names = find_videos(self.normal_dir)
        if self.test_dir and _real(self.normal_dir) in (test_dir := _real(self.test_dir)).parents:
            names = [name for name in names if not _real(name).is_relative_to(test_dir)]
        return self.open_videos(names)

    def test_videos(self) -> list[LabelledVideo]:
        """Return the videos in ``test_dir``, labelled if there are labels."""
        if self.test_dir is None:
            if self.labels is not None:
                raise UsageError("--data.labels needs --data.test_dir, the videos that it describes")
            return []
        names = find_videos(self.test_dir)
        videos = self.open_videos(names)
        if self.labels is None:
            return [LabelledVideo(video) for video in videos]
        intervals = assign(read_label_csv(Path(self.labels)), names)
        return [LabelledVideo(video, frame_labels(intervals[video.name], video.count_frames())) for video in videos]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a link to itself
