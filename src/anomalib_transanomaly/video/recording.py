"""Saving a stream's video as it is sent, in files that each play alone."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
from av.container import InputContainer

from anomalib_transanomaly.errors import UsageError, VideoError

from .connection import has_an_end, open_stream
from .decoding import has_stamps
from .frame import blamed_on
from .locations import is_camera, is_stream, shown_name
from .writer import IN_FRAGMENTS

logger = logging.getLogger(__name__)

_RETRY_S = 1.0
_LONGEST_STEP_S = 10.0  # stamps that leap further have started again
_ARRIVAL_TICK = Fraction(1, 90_000)
_MP4_CODECS = {"h264", "hevc", "av1", "vp9", "mpeg4", "mjpeg"}


class Recording:
    """Records a URL across the connections that it drops.

    Attributes:
        files: Those written so far.
        seconds: The video in them.
    """

    def __init__(self, url: str, folder: Path, minutes: float, segment_minutes: float, verify_tls: bool | str) -> None:
        if is_camera(url) or not is_stream(url):
            raise UsageError(f"{shown_name(url)}: is not a stream's URL, such as rtsp://camera/stream")
        if not (minutes > 0 and segment_minutes > 0):
            raise UsageError("minutes and segment_minutes must be above 0")
        self.files: list[Path] = []
        self.seconds = 0.0
        self._url, self._name, self._folder, self._verify_tls = url, shown_name(url), folder, verify_tls
        self._total_s, self._segment_s = 60 * minutes, 60 * segment_minutes

    def run(self) -> None:
        """Record until there is enough video, or as much time has passed and the source is down.

        Raises:
            VideoError: If the source cannot be opened at first, or gives no video.
        """
        opened: tuple[InputContainer, av.VideoStream] | None = self._open()
        deadline = time.monotonic() + self._total_s
        self._folder.mkdir(parents=True, exist_ok=True)
        while opened:
            with opened[0]:
                self._copy(*opened)
                if self.seconds >= self._total_s or has_an_end(*opened):
                    break
            logger.warning("%s: the source stopped; trying to reconnect", self._name)
            opened = None
            while not opened and time.monotonic() < deadline:
                time.sleep(_RETRY_S)
                with suppress(VideoError):
                    opened = self._open()
        if not self.files:
            raise VideoError(f"{self._name}: gave no frames")

    def _open(self) -> tuple[InputContainer, av.VideoStream]:
        with blamed_on(self._name):
            return open_stream(self._url, self._name, self._verify_tls)

    def _copy(self, container: InputContainer, stream: av.VideoStream) -> None:
        with ExitStack() as segment:
            copy, first, last_s = None, 0, 0.0
            for packet, dts, pts in _stamped_packets(container, stream):
                time_s = float((dts - first) * packet.time_base)
                if copy and not 0 < time_s - last_s < _LONGEST_STEP_S:
                    copy = None
                if packet.is_keyframe and (copy is None or time_s >= self._segment_s):
                    segment.close()
                    self.seconds += time_s - last_s if copy else 0
                    suffix = ".mp4" if stream.codec_context.name in _MP4_CODECS else ".mkv"
                    options = IN_FRAGMENTS if suffix == ".mp4" else {}
                    output = segment.enter_context(av.open(str(self._new_file(suffix)), "w", options=options))
                    copy, first, time_s, last_s = output.add_stream_from_template(stream, opaque=True), dts, 0.0, 0.0
                if copy:
                    self.seconds, last_s = self.seconds + time_s - last_s, time_s
                    packet.dts, packet.pts, packet.stream = dts - first, max(dts, pts) - first, copy
                    output.mux(packet)
                if self.seconds >= self._total_s:
                    return

    def _new_file(self, suffix: str) -> Path:
        for number in count():
            path = self._folder / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}{f'-{number}' if number else ''}{suffix}"
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        self.files.append(path)
        return path.absolute()


def _stamped_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.Packet, int, int]]:
    """Yield packets with their times of decoding and of showing. JPEGs have only those of their arrival."""
    unstamped: list[av.Packet] = []
    with suppress(av.FFmpegError, OSError):  # FFmpeg reports even a live stream's orderly end as an error
        for packet in filter(lambda packet: packet.size, container.demux(stream)):
            if not has_stamps(stream):
                packet.time_base, packet.duration = _ARRIVAL_TICK, 0
                yield packet, (now := round(time.monotonic() / _ARRIVAL_TICK)), now
            elif (dts := packet.pts if packet.dts is None else packet.dts) is None:
                unstamped = [packet]  # RTSP's first key frame has no stamp
            else:
                before = dts - max(1, packet.duration or 0)
                yield from ((each, before, before) for each in unstamped)
                unstamped = []
                yield packet, dts, dts if packet.pts is None else packet.pts
