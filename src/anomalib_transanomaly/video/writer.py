"""Writing video that browsers play, and naming the files made from a video."""

import re
from fractions import Fraction
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Self

import av

from .frame import Image

_MAX_STEM = 50  # characters, of up to four bytes each
_TIME_BASE = Fraction(1, 90_000)
# Closing the file turns the fragments into an ordinary MP4.
IN_FRAGMENTS = {"movflags": "+hybrid_fragmented+empty_moov", "frag_duration": "500000", "flush_packets": "1"}


class VideoWriter:
    """Writes H.264 in MP4. The first frame sets the size.

    Args:
        path: The file.
        rate: Its frames a second.
        survive_kill: Keep the file playable while it is written, up to its last half second.
    """

    def __init__(self, path: Path, rate: float, *, survive_kill: bool = False) -> None:
        muxing = IN_FRAGMENTS if survive_kill else {"movflags": "+faststart"}
        self._container = av.open(str(path.absolute()), "w", options=muxing)
        # With AVX-512, x264's macroblock tree gives other pixels in every run.
        self._encoding = {"preset": "veryfast", "crf": "20", "mbtree": "0"}
        self._encoding |= {"tune": "zerolatency"} if survive_kill else {}
        self._rate = Fraction(rate).limit_denominator(1001)
        self._stream: av.VideoStream | None = None
        self._count = 0
        self._last_pts = -1

    def write(self, image: Image, time_s: float | None = None) -> None:
        """Add a frame at ``time_s``, or at the next tick of the frame rate."""
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", self._rate, self._encoding)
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
        url_host = video_name.partition("://")[2].partition("/")[0]
        stem = re.sub(r"[^\w.-]+", "_", url_host or Path(video_name).stem).strip(".")[:_MAX_STEM] or "video"
        candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        free = next(candidate for candidate in candidates if candidate.casefold() not in self._taken)
        self._taken.add(free.casefold())
        return free
