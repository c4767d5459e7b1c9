"""From what a user names to the source that reads it."""

import os
from pathlib import Path

from anomalib_transanomaly.errors import UsageError, VideoError

from .file import FileVideo
from .folder import FolderVideo
from .frame import Source, Video, blamed_on
from .live import RECONNECT_S, LiveSource
from .locations import is_stream, shown_name
from .packets import Tap
from .stamps import MAX_RATE


def check_frame_rate(frame_rate: float | None) -> None:
    """Refuse a rate that no camera has."""
    if frame_rate is not None and not 0 < frame_rate <= MAX_RATE:
        raise UsageError(f"frame_rate is {frame_rate}; it must be above 0, and {MAX_RATE} at most")


def open_video(location: str | os.PathLike[str], frame_rate: float | None = None) -> Video:
    """Open one video file or one frame folder. ``frame_rate`` serves one that has no rate of its own."""
    check_frame_rate(frame_rate)
    name, path = shown_name(location), Path(location)
    if not os.path.lexists(path):
        raise VideoError(f"{name}: no such file or folder")
    with blamed_on(name):
        return FolderVideo(path, name, frame_rate) if path.is_dir() else FileVideo(path, name, frame_rate)


def open_source(
    location: str | os.PathLike[str] | int,
    reconnect_s: float = RECONNECT_S,
    *,
    frame_rate: float | None = None,
    verify_tls: bool | str = True,
    tap: Tap | None = None,
) -> Source:
    """Open a video, a frame folder, a camera (its number or device) or a URL."""
    name = str(location)
    if isinstance(location, int) or is_stream(name):
        return LiveSource(name, reconnect_s, verify_tls, tap)
    return open_video(name, frame_rate)
