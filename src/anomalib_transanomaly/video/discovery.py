"""From a folder that a user names to the videos in it."""

# ruff: noqa: PTH110, PTH112, PTH114, PTH118 (pathlib respells "./a", and raises on names that are too long)

import logging
import os
import stat
from collections import Counter, deque
from pathlib import Path

from anomalib_transanomaly.errors import VideoError

from .folder import first_names, is_image, is_leftover, natural_key, visible_entries
from .locations import is_url, shown_name
from .stills import why_not_a_video

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .f4v .flv .gif .h264 .h265 .hevc .m2t .m2ts .m4v .mjpeg .mjpg .mkv .mov "  # noqa: SIM905
    ".mp4 .mpeg .mpg .mts .mxf .nut .ogv .ts .vob .webm .wmv .y4m".split()
)
_EXPECTED = "Expected a video, or a folder such as normal/monday.mp4, normal/tuesday/001.jpg, normal/tuesday/002.jpg"


def find_videos(location: str | os.PathLike[str]) -> list[str]:
    """Return the video files and frame folders at or below a path, spelled as it was given, and name what is left out.

    What cannot be looked into is returned too, so that opening it reports why.

    Raises:
        VideoError: If there are none.
    """
    name = os.fspath(location)
    if not os.path.exists(name):
        is_remote = is_url(name)
        problem = "is no file or folder. A URL goes to `transanomaly score`" if is_remote else "no such file or folder"
        raise VideoError(f"{shown_name(name)}: {problem}. {_EXPECTED}")
    if not Path(name).is_dir():
        return [name]
    if not (found := _Search(name).videos()):
        entries = first_names([entry.name for entry in visible_entries(Path(name))])
        raise VideoError(f"{name}: holds no video; found {entries}. {_EXPECTED}")
    return sorted(found, key=lambda video: natural_key(Path(video)))


class _Search:
    """A walk with no recursion. It follows links last, so that a video goes by its real name."""

    def __init__(self, top: str) -> None:
        self._files: list[str] = []
        self._images: dict[str, list[Path]] = {}  # by folder
        self._seen: dict[tuple[int, int], str] = {}
        self._others: list[str] = []
        self._top = top
        self._pending, self._links = deque([top]), deque[str]()
        while self._pending or self._links:
            self._visit((self._pending or self._links).popleft())
        if self._others:
            logger.warning("%s: left out what is not video: %s", top, first_names(self._others))

    def videos(self) -> list[str]:
        """Return the files, and the folders whose images are frames."""
        if not self._files and list(self._images) == [self._top]:
            return [self._top]  # the user pointed at these very images
        # The frame folders in a folder count as one video there.
        beside = Counter({Path(folder).parent for folder in self._images if folder != self._top})
        beside.update(Path(file).parent for file in self._files)
        left_out = {
            folder: why
            for folder, images in self._images.items()
            if (why := why_not_a_video(images, beside[Path(folder)]))
        }
        if not self._files and left_out.keys() == self._images.keys():
            # A slow camera's frames look like stills, and here they are all there is.
            left_out = {folder: why for folder, why in left_out.items() if why == "masks" or beside[Path(folder)]}
        for folder, why in left_out.items():
            names = first_names([image.name for image in self._images[folder]])
            logger.warning("%s: left out %d %s: %s", folder, len(self._images[folder]), why, names)
        return [*self._files, *(folder for folder in self._images if folder not in left_out)]

    def _visit(self, name: str) -> None:
        path = Path(name)
        is_named_as_video = path.suffix.lower() in VIDEO_SUFFIXES
        try:
            status = path.stat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if not is_folder and not (is_named_as_video and stat.S_ISREG(status.st_mode)):
                self._leave_out(name)
            elif status.st_ino and (twin := self._seen.setdefault((status.st_dev, status.st_ino), name)) != name:
                logger.warning("%s: left out, since it is %s again", name, twin)
            elif is_folder:
                self._list(name)
            else:
                self._files.append(name)
        except OSError:
            if os.path.islink(name) and not is_named_as_video:
                self._leave_out(name)
            else:
                self._files.append(name)

    def _list(self, folder: str) -> None:
        for entry in visible_entries(Path(folder)):
            name = os.path.join(folder, entry.name)
            if is_leftover(entry):
                self._leave_out(name)
            elif is_image(entry) and not os.path.isdir(name):
                self._images.setdefault(folder, []).append(entry)
            else:
                (self._links if os.path.islink(name) else self._pending).append(name)

    def _leave_out(self, name: str) -> None:
        self._others.append(os.path.relpath(name, self._top))
