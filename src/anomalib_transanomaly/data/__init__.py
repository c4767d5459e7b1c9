"""Datamodules and datasets: from videos on disk to the clips that the model trains on and scores."""

from .batch import ClipBatch
from .clips import ClipSpec
from .datamodule import FootageDataModule
from .demo_scene import DemoScene
from .labels import LabelledVideo
from .video_file import VideoFile
from .video_folder import VideoFolder

__all__ = ["ClipBatch", "ClipSpec", "DemoScene", "FootageDataModule", "LabelledVideo", "VideoFile", "VideoFolder"]
