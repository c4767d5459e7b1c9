"""Decoded, resized frames on disk, so that none is decoded twice."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from anomalib_transanomaly.errors import UsageError


@dataclass(frozen=True)
class Stretch:
    """Where consecutive frames lie in the cache."""

    offset: int
    length: int
    frame_shape: torch.Size
    dtype: torch.dtype


class FrameCache:
    """An unnamed temporary file: the system keeps it in memory as far as it can, and a crash leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, frames: Tensor) -> Stretch:
        """Store frames (N, C, H, W)."""
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(frames.contiguous().numpy().data)
            self._file.flush()
        except OSError as error:
            _refuse(error)
        return Stretch(offset, len(frames), frames.shape[1:], frames.dtype)

    def read(self, stretch: Stretch, start: int = 0, count: int | None = None) -> Tensor:
        """Return ``count`` frames of a stretch, or all of them."""
        frames = torch.empty((count or stretch.length, *stretch.frame_shape), dtype=stretch.dtype)
        self._file.seek(stretch.offset + start * frames[0].nbytes)
        self._file.readinto(frames.numpy().data)
        return frames


def _refuse(error: OSError) -> NoReturn:
    raise UsageError(
        f"Cannot cache frames in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with more room"
    ) from None
