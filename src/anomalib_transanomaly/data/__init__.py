"""Datamodules and datasets: from videos on disk to the clips that the model trains on and scores."""

from .clips import Reading, ScoredClips
from .datamodule import FootageDataModule
from .demo_scene import DemoScene
from .labels import LabelledVideo
from .video_file import VideoFile
from .video_folder import VideoFolder

__all__ = ["DemoScene", "FootageDataModule", "LabelledVideo", "Reading", "ScoredClips", "VideoFile", "VideoFolder"]
