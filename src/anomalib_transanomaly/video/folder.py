"""A folder of images, read as one video."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from natsort import natsort_keygen, ns

from anomalib_transanomaly.errors import VideoError

from .frame import Frame, Image, check_depth, check_size, too_large

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .jfif .jp2 .jpeg .jpg .pgm .png .pnm .ppm .tga .tif .tiff .webp".split()  # noqa: SIM905
)
# What archivers, systems, file servers and media players leave in folders.
_LEFTOVER = re.compile(
    r"__macosx|@eadir|@tmp|@sharebin|[#@$]recycle(\.bin)?|recycle[dr]|[#~@](recently-)?snapshot|lost\+found|found\.\d+"
    r"|system volume information|network trash folder|temporary items|~\$.*|thumbs\.db|desktop\.ini"
    r"|(folder|cover|poster|thumb(nail)?|albumart.*)\.(jpe?g|png)",
    re.IGNORECASE,
)
_NAMED = 5
_FRAME_COST_S = 5e-4
_NATURAL = natsort_keygen(alg=ns.IGNORECASE)


def natural_key(path: Path) -> tuple[object, ...]:
    """Sort ``2.jpg`` before ``10.jpg``, in any letter case."""
    return tuple(_NATURAL((part.stem, part.suffix)) for part in map(Path, path.parts))


def visible_entries(folder: Path) -> list[Path]:
    """List a folder in natural order, without hidden files."""
    entries = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(entries, key=lambda path: _NATURAL((path.stem, path.suffix)))


def first_names(names: Sequence[str]) -> str:
    """Spell a list of any length for a message."""
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return (", ".join(names[:_NAMED]) or "nothing") + more


def is_leftover(path: Path) -> bool:
    """Tell what a program put into a folder from what a camera did."""
    return _LEFTOVER.fullmatch(path.name) is not None


def is_image(path: Path) -> bool:
    """Tell a still image by its name or, since a GIF can be a video, by its content."""
    if path.suffix.lower() == ".gif":
        with suppress(OSError), PIL.Image.open(path) as gif:
            return not getattr(gif, "is_animated", False)
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_files(folder: Path) -> list[Path]:
    """List a folder's images in natural order."""
    return [path for path in visible_entries(folder) if is_image(path) and not is_leftover(path)]


def read_image(path: Path, *, check_levels: bool = False) -> Image:
    """Read an image as a viewer shows it: upright, in 8-bit RGB."""
    with PIL.Image.open(path) as stored:
        check_size(str(path), *stored.size)
        PIL.ImageOps.exif_transpose(stored, in_place=True)
        if stored.mode == "L":  # faster than Pillow's conversion
            return cast("Image", cv2.cvtColor(np.asarray(stored), cv2.COLOR_GRAY2RGB))
        if stored.mode[0] not in "IF":
            return np.array(stored.convert("RGB"))
        deep = np.asarray(stored)
        grey = np.nan_to_num(deep if stored.mode == "F" else deep >> 8).clip(0, 255).astype(np.uint8)
    if check_levels:
        check_depth(str(path), deep, grey)
    return cast("Image", np.repeat(grey[..., None], 3, axis=2))


class FolderVideo:
    """The images of a folder, in natural order. It has a frame rate only if it is given one."""

    is_live = False

    def __init__(self, path: Path, name: str, frame_rate: float | None = None) -> None:
        self.path = path
        self.name = name
        self.rate = frame_rate
        self._file_names = [file.name for file in image_files(path)]
        self.estimated_length = self.stated_length = len(self._file_names)
        if not self._file_names:
            raise VideoError(f"{name}: holds no images")
        self._frame(self.estimated_length // 2, check_levels=True)  # a recording may start and end in the dark

    def count_frames(self) -> int:
        """Count the images."""
        return len(self._file_names)

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames from ``start`` up to ``stop``."""
        return map(self._frame, range(len(self._file_names))[start:stop])

    def glimpses(self, every_s: float, rate: float, *, by_seeking: bool = False) -> Iterator[Frame]:  # noqa: ARG002
        """Yield a frame every so many seconds."""
        step = max(1, round(every_s * (self.rate or rate)))
        return map(self._frame, range(0, len(self._file_names), step))

    def frame_cost(self) -> float:
        """Return a small cost, since only the images that are wanted are read."""
        return _FRAME_COST_S

    def _frame(self, index: int, **options: bool) -> Frame:
        path = self.path / self._file_names[index]
        time_s = round(index / self.rate, 6) if self.rate else None
        try:
            return Frame(index, time_s, read_image(path, **options))
        except VideoError:
            raise
        except PIL.Image.DecompressionBombError:  # it is far past our own limit
            raise too_large(str(path)) from None
        except (OSError, SyntaxError, ValueError) as error:
            return Frame(index, time_s, None, damage=f"{path.name}: {error}")
