"""From what a user names to the videos in it."""

import os
from collections.abc import Iterator
from pathlib import Path

from .file import FileVideo
from .folder import FolderVideo, is_image, visible_entries
from .frame import Source, Video, VideoError
from .live import RECONNECT_S, LiveSource, is_live

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .f4v .flv .gif .h264 .h265 .hevc .m2t .m2ts .m4v .mjpeg .mjpg .mkv .mov "  # noqa: SIM905
    ".mp4 .mpeg .mpg .mts .mxf .nut .ogv .ts .vob .webm .wmv .y4m".split()
)


def find_videos(location: str | os.PathLike[str]) -> list[str]:
    """Return the video files and frame folders at or below a path, spelled as it was given.

    Raises:
        VideoError: If there are none.
    """
    name = os.fspath(location)
    path = Path(name)
    if not path.exists():
        raise VideoError(f"{name}: no such file or folder. {_EXPECTED}")
    if not path.is_dir():
        return [name]
    try:
        found = list(_walk(name, frozenset()))
    except OSError as error:
        raise VideoError(f"{error.filename}: {error.strerror}") from None
    if not found:
        entries = ", ".join(entry.name for entry in visible_entries(path)[:5]) or "nothing"
        raise VideoError(f"{name}: holds no video; found {entries}. {_EXPECTED}")
    return found


_EXPECTED = "Expected a video, or a folder such as normal/monday.mp4, normal/tuesday/001.jpg, normal/tuesday/002.jpg"


def _walk(name: str, parents: frozenset[Path]) -> Iterator[str]:
    folder = Path(name).resolve()
    if folder in parents:  # a link back up the tree
        return
    images, found = 0, list[str]()
    for entry in visible_entries(folder):
        spelled = os.path.join(name, entry.name)  # noqa: PTH118 (pathlib would respell "./a")
        if entry.is_dir():
            found += _walk(spelled, parents | {folder})
        elif is_image(entry):
            images += 1
        elif entry.suffix.lower() in VIDEO_SUFFIXES:
            found.append(spelled)
    if images > len(found):  # no more images than videos: they are thumbnails
        yield name
    yield from found


def open_video(location: str | os.PathLike[str]) -> Video:
    """Open one video file or one frame folder."""
    name = os.fspath(location)
    path = Path(name)
    if not path.exists():
        raise VideoError(f"{name}: no such file or folder")
    if not path.is_dir():
        return FileVideo(path, name)
    video = FolderVideo(path, name)
    if not video.estimated_length:
        raise VideoError(f"{name}: holds no images")
    return video


def open_source(location: str | os.PathLike[str] | int, reconnect_s: float = RECONNECT_S) -> Source:
    """Open a video, a frame folder, a camera (its number or device) or a stream URL."""
    name = str(location)
    return LiveSource(name, reconnect_s) if isinstance(location, int) or is_live(name) else open_video(name)
