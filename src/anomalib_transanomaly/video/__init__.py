"""Reading and writing video files, frame folders and live sources. Nothing here imports torch."""

from .discovery import find_videos, open_source, open_video
from .frame import Frame, Image, Source, Video, VideoError
from .live import LiveSource, without_credentials
from .pacing import paced
from .writer import FileStems, VideoWriter

__all__ = [
    "FileStems",
    "Frame",
    "Image",
    "LiveSource",
    "Source",
    "Video",
    "VideoError",
    "VideoWriter",
    "find_videos",
    "open_source",
    "open_video",
    "paced",
    "without_credentials",
]
