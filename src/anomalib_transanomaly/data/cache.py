"""Decoded, resized frames on disk, so that none is decoded twice."""

import os
import tempfile
import weakref
from dataclasses import dataclass

import torch
from torch import Tensor

from anomalib_transanomaly.errors import UsageError


@dataclass(frozen=True)
class FrameRun:
    """Where consecutive frames lie in the cache."""

    offset: int
    length: int
    frame_shape: torch.Size
    dtype: torch.dtype

    def part(self, start: int, stop: int) -> "FrameRun":
        """Return some of the frames."""
        offset = self.offset + start * self.frame_shape.numel() * self.dtype.itemsize
        return FrameRun(offset, stop - start, self.frame_shape, self.dtype)


class FrameCache:
    """An unnamed temporary file: the system keeps it in memory as far as it can, and a crash leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, frames: Tensor) -> FrameRun:
        """Store frames (N, C, H, W)."""
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(frames.contiguous().numpy().data)
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"Cannot cache frames in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room"
            ) from None
        return FrameRun(offset, len(frames), frames.shape[1:], frames.dtype)

    def read(self, run: FrameRun) -> Tensor:
        """Return a run's frames."""
        frames = torch.empty((run.length, *run.frame_shape), dtype=run.dtype)
        self._file.seek(run.offset)
        self._file.readinto(frames.numpy().data)
        return frames
