"""A video file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
from av.container import InputContainer

from .decoding import Decoder, frame_rate, open_container
from .frame import Frame, VideoError

_PAUSE_S = 2.0  # recorders that trigger on motion leave such holes in their timestamps
_THREADED_PIXELS = 640 * 480  # on smaller frames, decoding threads cost more than they save


class FileVideo:
    """A file in any container and codec that FFmpeg reads."""

    rate: float | None

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        container, stream = self._open()
        with container:
            self.rate = self._rate = frame_rate(stream)
            self._duration_s = _stated_duration_s(container, stream)
            self._seekable = self._duration_s > 0 and stream.start_time is not None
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
            if stream.width * stream.height > _THREADED_PIXELS:
                stream.thread_type = "AUTO"
            first_s: float | None = _first_frame_s(container, stream)
            if start and self._seekable:
                container.seek((container.start_time or 0) + int(start_s * av.time_base))
                first_s = None
            decoder = Decoder(stream, max_step_s=max(_PAUSE_S, 10 / self._rate))
            index = start
            for frame in decoder.frames(self._packets(container, stream, check_end=True), first_s, start_s):
                if stop is not None and (frame.time_s or 0) >= (stop - 0.5) / self._rate:
                    return
                yield replace(frame, index=index) if start else frame
                index += 1
        if index == 0:
            raise VideoError(f"{self.name}: holds no frame that can be decoded")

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
        slack_s = 0.1 + 3 / self._rate
        if check_end and reached_s is not None and (last_packet_cut or reached_s < self._duration_s - slack_s):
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
