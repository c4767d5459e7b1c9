"""Reading and writing video files, frame folders and live sources. Nothing here imports torch."""

from anomalib_transanomaly.errors import VideoError

from .clock import Clock, check_rate_suffices, clocked_frames
from .discovery import find_videos
from .frame import Frame, Image, Source, Video
from .live import LiveSource
from .locations import is_stream, is_url, shown_name
from .opening import open_source, open_video
from .packets import Packet, Tap
from .writer import FileStems, VideoWriter

__all__ = [
    "Clock",
    "FileStems",
    "Frame",
    "Image",
    "LiveSource",
    "Packet",
    "Source",
    "Tap",
    "Video",
    "VideoError",
    "VideoWriter",
    "check_rate_suffices",
    "clocked_frames",
    "find_videos",
    "is_stream",
    "is_url",
    "open_source",
    "open_video",
    "shown_name",
]
