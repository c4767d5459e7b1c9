"""A video file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from .decoding import Decoder, frame_rate, open_container
from .frame import Frame, VideoError

_PAUSE_S = 2.0  # recorders that trigger on motion leave such holes in their timestamps
_RATE_FRAMES = 200
_THREADED_PIXELS = 640 * 480  # on smaller frames, decoding threads cost more than they save


class _KeyFrame(NamedTuple):
    target: int  # what to seek to
    after_first_s: float  # of the first frame that then decodes


class FileVideo:
    """A file in any container and codec that FFmpeg reads."""

    rate: float | None

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        container, stream = self._open()
        with container:
            self.rate = self._rate = self._playing_rate(container, stream)
            self._duration_s = _stated_duration_s(container, stream)
        self.estimated_length = round(self._duration_s * self._rate) or self.count_frames()

    def count_frames(self) -> int:
        """Count the video packets, which needs no decoding."""
        container, stream = self._open()
        with container:
            return sum(packet.size > 0 and not packet.is_discard for packet in self._packets(container, stream))

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames that are shown from ``start / rate`` to ``stop / rate`` seconds.

        Raises:
            VideoError: After the last good frame, if the file is cut short.
        """
        start_s = (start - 0.5) / self._rate
        container, stream = self._open()
        with container:
            codec = stream.codec_context
            if codec.width * codec.height > _THREADED_PIXELS:
                codec.thread_type = "AUTO"
            decoder = Decoder(stream, self._rate, _is_pause)
            first_s = _first_frame_s(container, stream)
            if start and (key_frame := self._key_frame_before(start_s - first_s)):
                container.seek(key_frame.target)
                first_s += key_frame.after_first_s
            index = start
            for frame in decoder.frames(self._packets(container, stream, check_end=True), first_s, start_s):
                if stop is not None and (frame.time_s or 0) >= (stop - 0.5) / self._rate:
                    return
                yield replace(frame, index=index) if start else frame
                index += 1
        if index == 0:
            raise VideoError(f"{self.name}: holds no frame that can be decoded")

    def _key_frame_before(self, time_s: float) -> _KeyFrame | None:
        """Find where to seek to. In a transport stream a seek lands anywhere, and decoding starts later."""
        container, stream = self._open()
        with container, suppress(av.FFmpegError):
            decoder = Decoder(stream, self._rate, _is_pause)
            origin = decoder.first_stamp(self._packets(container, stream)) if self._duration_s else None
            lead_s = 0.0
            while origin is not None and lead_s < time_s:
                target = int((origin + time_s - lead_s) * av.time_base)
                container.seek(target)
                stamp = decoder.first_stamp(self._packets(container, stream))
                if stamp is not None and stamp - origin <= time_s:
                    return _KeyFrame(target, stamp - origin)
                lead_s = 2 * lead_s + 1
        return None

    def _playing_rate(self, container: InputContainer, stream: av.VideoStream) -> float:
        """Return the stated rate, unless the first frames contradict it, as when it averages over pauses."""
        stated = frame_rate(stream)
        stamps = []
        with suppress(VideoError):  # reading the frames will report it
            for packet in islice(self._packets(container, stream), _RATE_FRAMES):
                if packet.dts is not None and packet.time_base:
                    stamps.append(float(packet.dts * packet.time_base))
        steps = np.diff(stamps)
        if not (steps := steps[steps > 0]).size:
            return stated
        measured = 1 / float(steps[~_is_pause(steps, np.median(steps))].mean())
        return stated if abs(measured / stated - 1) < 0.1 else measured

    def _open(self) -> tuple[InputContainer, av.VideoStream]:
        # An absolute path is never taken for a protocol, as "cam:1.mp4" would be.
        return open_container(str(self.path.absolute()), self.name)

    def _packets(
        self, container: InputContainer, stream: av.VideoStream, *, check_end: bool = False
    ) -> Iterator[av.Packet]:
        reached_s, last_packet_cut = None, False
        try:
            for packet in container.demux():  # sound too: the stated duration is the longest stream's
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
                    reached_s = max(reached_s or 0, float((ticks + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream:
                    last_packet_cut = packet.is_corrupt if packet.size else last_packet_cut
                    yield packet
        except av.FFmpegError as error:
            raise VideoError(f"{self.name}: cannot be read to its end ({error.strerror})") from None
        if not check_end or reached_s is None:
            return
        if last_packet_cut or reached_s < self._duration_s - 0.1 - 3 / self._rate:
            raise VideoError(f"{self.name}: is truncated, after {reached_s:.1f} s of {self._duration_s:.1f} s")


def _is_pause(step_s: Any, usual_s: Any) -> Any:
    return step_s > max(_PAUSE_S, 10 * usual_s)


def _stated_duration_s(container: InputContainer, stream: av.VideoStream) -> float:
    if container.format.name == "avi" and stream.time_base:  # FFmpeg shrinks a truncated AVI's duration to fit
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base


def _first_frame_s(container: InputContainer, stream: av.VideoStream) -> float:
    """Return when the picture starts, which is later than 0 only if the sound starts first."""
    if not (container.streams.audio and stream.start_time and stream.time_base):
        return 0.0
    return max(0.0, float(stream.start_time * stream.time_base) - (container.start_time or 0) / av.time_base)
