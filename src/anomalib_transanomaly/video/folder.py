"""A folder of images, read as one video."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
import PIL.Image
import PIL.ImageOps
from natsort import natsorted, ns

from .frame import Frame, Image, VideoError, check_size, too_large

IMAGE_SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".jfif",
        ".jp2",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tga",
        ".tif",
        ".tiff",
        ".webp",
    }
)


def visible_entries(folder: Path) -> list[Path]:
    """List a folder in natural order, without hidden files and the leftovers of archivers."""
    entries = (path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")
    return natsorted(entries, key=lambda path: (path.stem, path.suffix), alg=ns.IGNORECASE)


def is_image(path: Path) -> bool:
    """Tell a still image by its name or, since a GIF can be a video, by its content."""
    if path.suffix.lower() == ".gif":
        with suppress(OSError), PIL.Image.open(path) as gif:
            return not getattr(gif, "is_animated", False)
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_files(folder: Path) -> list[Path]:
    """List a folder's images in natural order."""
    return [path for path in visible_entries(folder) if is_image(path)]


def read_image(path: Path) -> Image:
    """Read an image as a viewer shows it: upright, in 8-bit RGB."""
    with PIL.Image.open(path) as stored:
        check_size(str(path), *stored.size)
        PIL.ImageOps.exif_transpose(stored, in_place=True)
        if stored.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            return cast("Image", np.repeat((np.asarray(stored) >> 8).astype(np.uint8)[..., None], 3, axis=2))
        return np.array(stored.convert("RGB"))


class FolderVideo:
    """The images of a folder, in natural order. It has no frame rate."""

    rate: float | None = None

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self._file_names = [file.name for file in image_files(path)]
        self.estimated_length = len(self._file_names)

    def count_frames(self) -> int:
        """Count the images."""
        return len(self._file_names)

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames from ``start`` up to ``stop``."""
        for index, file_name in enumerate(self._file_names[start:stop], start):
            try:
                frame = Frame(index, None, read_image(self.path / file_name))
            except VideoError:
                raise
            except PIL.Image.DecompressionBombError:  # it is far past our own limit
                raise too_large(str(self.path / file_name)) from None
            except (OSError, SyntaxError, ValueError) as error:
                frame = Frame(index, None, None, damage=f"{file_name}: {error}")
            yield frame
