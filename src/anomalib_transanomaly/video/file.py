"""A video file."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from anomalib_transanomaly.errors import VideoError

from .decoding import Decoder, has_stamps, open_container, packet_stamp, stamp_steps, stated_rate
from .frame import Frame
from .stamps import Timeline, measure_rate

logger = logging.getLogger(__name__)

_PROBED_FRAMES = 200
_ALWAYS_INDEXED_BYTES = 8 * 2**20  # reading through this much takes milliseconds
_PIXELS_A_SECOND, _OVERHEAD_PIXELS = 1e9, 40_000  # of H.264 on one core
_THREADED_PIXELS = 640 * 480  # on smaller frames, decoding threads cost more than they save


class _KeyFrame(NamedTuple):
    target: int  # what to seek to
    after_first_s: float  # of the first frame that then decodes


class _Index(NamedTuple):
    times_s: np.ndarray  # of each frame, from the first
    can_seek: bool  # not if the stamps start again


class FileVideo:
    """A file in any container and codec that FFmpeg reads.

    Args:
        path: The file.
        name: What results call it.
        frame_rate: Its rate, if it turns out to have none of its own.
    """

    is_live = False
    rate: float | None

    def __init__(self, path: Path, name: str, frame_rate: float | None = None) -> None:
        self.path = path
        self.name = name
        container, stream = self._open()
        with container:
            stated = stated_rate(stream)
            steps, self._frame_bytes = self._probe(container, stream)
            measured = measure_rate(steps, stated) if has_stamps(stream) else None
            self.rate = measured or stated or frame_rate
            self._tick_s = float(stream.time_base) if measured and stream.time_base else None
            self._duration_s = _stated_duration_s(container, stream)
            self._stated_frames = stream.frames
            self._pixels = stream.codec_context.width * stream.codec_context.height
        self._interval_s = 1 / (self.rate or 1)
        if not self.rate:
            logger.warning("%s: has no usable timestamps, so it is taken to have the model's frame rate", name)

    @property
    def stated_length(self) -> int:
        """The number of frames according to the header, which costs nothing and may be wrong."""
        return round(self._duration_s / self._interval_s)

    @property
    def estimated_length(self) -> int:
        """The number of frames. It is exact except in a large file with a plausible header."""
        return self.stated_length if self._trusts_header else self.count_frames()

    def count_frames(self) -> int:
        """Count the video packets, which needs no decoding."""
        return len(self._index.times_s)

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames from ``start`` up to ``stop``.

        Raises:
            VideoError: After the last good frame, if the file is cut short.
        """
        start_s, stop_s = self._time_before(start), np.inf if stop is None else self._time_before(stop)
        container, stream = self._open()
        with container:
            codec = stream.codec_context
            if codec.width * codec.height > _THREADED_PIXELS:
                codec.thread_type = "AUTO"
            origin_s = first_s = _first_frame_s(container, stream)
            if start and (key_frame := self._key_frame_before(start_s)):
                container.seek(key_frame.target)
                first_s += key_frame.after_first_s
            packets = self._packets(container, stream, check_end=True)
            index = start
            for frame in self._decoder(stream).frames(packets, first_s, origin_s + start_s):
                if (frame.time_s or 0) >= origin_s + stop_s:
                    return
                is_as_decoded = self.rate and not start
                yield (
                    frame if is_as_decoded else replace(frame, index=index, time_s=frame.time_s if self.rate else None)
                )
                index += 1
        if index == 0:
            raise VideoError(f"{self.name}: holds no frame that can be decoded")

    def glimpses(self, every_s: float, rate: float, *, by_seeking: bool = False) -> Iterator[Frame]:
        """Yield a frame about every so many seconds, as far as the file can be read."""
        interval_s = 1 / (self.rate or rate)
        container, stream = self._open()
        with container, suppress(VideoError, av.FFmpegError):  # reading the frames will report it
            decoder = Decoder(stream, self.name, interval_s, self._tick_s)
            if not (by_seeking and self._tick_s and self._duration_s):
                yield from decoder.frames(self._packets(container, stream), every_s=every_s)
                return
            origin_s, last_s = decoder.first_stamp(self._packets(container, stream)) or 0, -np.inf
            for target_s in np.arange(0, self._duration_s, every_s):
                container.seek(int((origin_s + target_s) * av.time_base))
                frame = decoder.first_frame(self._packets(container, stream))
                if frame and (time_s := (frame.time_s or 0) - origin_s) > last_s:
                    yield replace(frame, index=round(time_s / interval_s), time_s=(last_s := time_s))

    def frame_cost(self) -> float:
        """Return roughly the seconds that a frame takes to decode."""
        return (self._pixels + _OVERHEAD_PIXELS) / _PIXELS_A_SECOND

    @cached_property
    def _trusts_header(self) -> bool:
        """Whether the file is too large to read through for nothing, and its size bears its duration out."""
        size = self.path.stat().st_size
        if size <= _ALWAYS_INDEXED_BYTES or self._tick_s is None:
            return False
        if self._stated_frames:
            return abs(self.stated_length / self._stated_frames - 1) < 0.02
        return 0.7 < self.stated_length * self._frame_bytes / size < 1.4

    @cached_property
    def _index(self) -> _Index:
        timeline, times, can_seek = Timeline(self._interval_s), [], self._tick_s is not None
        container, stream = self._open()
        with container, suppress(VideoError):  # reading the frames will report it
            for packet in self._packets(container, stream):
                if packet.size and not packet.is_discard:
                    time_s, restarted = timeline.advance(packet_stamp(packet) if self._tick_s else None)
                    times.append(time_s)
                    can_seek &= not restarted
        return _Index(np.array(times), can_seek)

    def _time_before(self, number: int) -> float:
        """Return a time between a frame and the one before it."""
        if number == 0 or self._trusts_header:
            return (number - 0.5) * self._interval_s
        times = self._index.times_s
        return times[number - 1 : number + 1].mean() if number < len(times) else np.inf

    def _key_frame_before(self, time_s: float) -> _KeyFrame | None:
        """Find where to seek to. In a transport stream a seek lands anywhere, and decoding starts later."""
        if not (self._duration_s and time_s < np.inf and (self._trusts_header or self._index.can_seek)):
            return None
        container, stream = self._open()
        with container, suppress(av.FFmpegError):
            decoder = self._decoder(stream)
            origin = decoder.first_stamp(self._packets(container, stream))
            lead_s = 0.0
            while origin is not None and lead_s < time_s:
                target = int((origin + time_s - lead_s) * av.time_base)
                container.seek(target)
                stamp = decoder.first_stamp(self._packets(container, stream))
                if stamp is not None and stamp - origin <= time_s:
                    return _KeyFrame(target, stamp - origin)
                lead_s = 2 * lead_s + 1
        return None

    def _probe(self, container: InputContainer, stream: av.VideoStream) -> tuple[np.ndarray, float]:
        """Return the steps between the first frames' stamps, and the mean size of those frames."""
        sizes = [0]

        def packets() -> Iterator[av.Packet]:
            with suppress(VideoError):  # reading the frames will report it
                for packet in islice(self._packets(container, stream), _PROBED_FRAMES):
                    sizes.append(packet.size)
                    yield packet

        return stamp_steps(packets()), float(np.mean(sizes))

    def _open(self) -> tuple[InputContainer, av.VideoStream]:
        # An absolute path is never taken for a protocol, as "cam:1.mp4" would be.
        return open_container(str(self.path.absolute()), self.name)

    def _decoder(self, stream: av.VideoStream) -> Decoder:
        return Decoder(stream, self.name, self._interval_s, self._tick_s)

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
        if last_packet_cut or reached_s < self._duration_s - 0.1 - 3 * self._interval_s:
            raise VideoError(f"{self.name}: is truncated, after {reached_s:.1f} s of {self._duration_s:.1f} s")


def _stated_duration_s(container: InputContainer, stream: av.VideoStream) -> float:
    if container.format.name == "avi" and stream.time_base:  # FFmpeg shrinks a truncated AVI's duration to fit
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base


def _first_frame_s(container: InputContainer, stream: av.VideoStream) -> float:
    """Return when the picture starts, which is later than 0 only if the sound starts first."""
    if not (container.streams.audio and stream.start_time and stream.time_base):
        return 0.0
    return max(0.0, float(stream.start_time * stream.time_base) - (container.start_time or 0) / av.time_base)
