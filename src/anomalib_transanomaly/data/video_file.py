"""One video to predict on."""

from pathlib import Path

from anomalib.data import VideoBatch
from torch.utils.data import Dataset

from anomalib_transanomaly.video import Video, find_videos

from .datamodule import FootageDataModule
from .labels import LabelledVideo


class VideoFile(FootageDataModule, Dataset[VideoBatch]):
    """A video, a frame folder or a folder of either, for ``anomalib predict``.

    ``Engine.predict`` takes it as its ``dataset`` or as its ``datamodule``.

    Args:
        path: What to score.
        frame_rate: Of frame folders. Without it, they are taken to have the model's.

    Example:
        >>> engine.predict(model, dataset=VideoFile("clip.mp4"), ckpt_path="model.ckpt")
    """

    collate_fn = staticmethod(VideoBatch.collate)  # anomalib asks every dataset for one

    def __init__(self, path: str | Path, frame_rate: float | None = None) -> None:
        super().__init__(frame_rate=frame_rate)
        self.path = path

    def normal_videos(self) -> list[Video]:
        """Return nothing: the video is not known to be normal."""
        return []

    def test_videos(self) -> list[LabelledVideo]:
        """Return the videos at ``path``."""
        return [LabelledVideo(video) for video in self.open_videos(find_videos(self.path))]
