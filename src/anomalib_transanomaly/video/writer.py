"""Writing video that browsers play, and naming the files made from a video."""

import re
from fractions import Fraction
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Self

import av

from .frame import Image

_TIME_BASE = Fraction(1, 90_000)


class VideoWriter:
    """Writes H.264 in MP4. The first frame sets the size."""

    def __init__(self, path: Path, rate: float) -> None:
        self._container = av.open(str(path.absolute()), "w", options={"movflags": "+faststart"})
        self._rate = Fraction(rate).limit_denominator(1001)
        self._stream: av.VideoStream | None = None
        self._count = 0
        self._last_pts = -1

    def write(self, image: Image, time_s: float | None = None) -> None:
        """Add a frame at ``time_s``, or at the next tick of the frame rate."""
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", self._rate, {"preset": "veryfast", "crf": "20"})
            codec = self._stream.codec_context
            codec.height, codec.width = image.shape[:2]
            codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"  # 4:2:0 needs even sides
            codec.time_base = _TIME_BASE
        frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        ticks = round((self._count / self._rate if time_s is None else time_s) / _TIME_BASE)
        frame.pts = self._last_pts = max(ticks, self._last_pts + 1)
        frame.time_base = _TIME_BASE
        self._count += 1
        self._mux(self._stream.encode(frame))

    def _mux(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = round(1 / self._rate / _TIME_BASE)  # or the last frame would last no time
            self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._container:
            if self._stream is not None:
                self._mux(self._stream.encode())


class FileStems:
    """Gives each video a safe file stem of its own."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, video_name: str) -> str:
        """Return the video's stem, numbered if another has it."""
        stem = re.sub(r"[^\w.-]+", "_", Path(video_name).stem).strip(".") or "video"
        candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        free = next(candidate for candidate in candidates if candidate.casefold() not in self._taken)
        self._taken.add(free.casefold())
        return free
