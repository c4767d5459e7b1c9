"""Turning a container's packets into the pictures and times that a player shows."""

import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from .frame import Frame, Image, VideoError, check_size

_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_TO_SDR: dict[str, Any] = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}


def open_container(location: str, name: str, **options: Any) -> tuple[InputContainer, av.VideoStream]:
    """Open a file or URL and pick the video stream that a player would. Errors mention only ``name``."""
    try:
        container = av.open(location, "r", **options)
    except av.FFmpegError as error:
        cause = "it is truncated, or not a video" if isinstance(error, av.InvalidDataError) else error.strerror
        raise VideoError(f"{name}: cannot be opened as video ({cause})") from None
    stream = cast("av.VideoStream | None", container.streams.best("video"))
    try:
        # FFmpeg renders text files and cover art as video.
        if stream is None or container.format.name == "tty" or av.stream.Disposition.attached_pic in stream.disposition:
            raise VideoError(f"{name}: holds no video")
        if stream.codec_context is None:
            raise VideoError(f"{name}: its video codec is unknown to FFmpeg")
        check_size(name, stream.codec_context.width, stream.codec_context.height)
    except VideoError:
        container.close()
        raise
    return container, stream


def frame_rate(stream: av.VideoStream) -> float:
    """Return the stream's frames a second."""
    flags = av.format.Flags(stream.container.format.flags)
    # A bare elementary stream has no timestamps to average: its average is FFmpeg's default, 25.
    average = None if av.format.Flags.no_timestamps in flags else stream.average_rate
    return float(average or stream.guessed_rate or 25)


class Decoder:
    """Decodes one video stream.

    Args:
        stream: The stream.
        rate: Its frames a second, which time the frames that have no timestamp.
        is_gap: Tells from a step between timestamps, and the usual step lately, whether time is missing.
    """

    def __init__(self, stream: av.VideoStream, rate: float, is_gap: Callable[[float, float], bool]) -> None:
        self._stream = stream
        self._is_gap = is_gap
        self._interval_s = 1 / rate
        self._reformatter = VideoReformatter()
        # AVI stores no presentation times, so with reordered frames only the decoding times rise.
        self._clock = "dts" if stream.container.format.name == "avi" else "pts"

    def first_stamp(self, packets: Iterable[av.Packet | None]) -> float | None:
        """Return the timestamp of the first picture that decodes, in seconds."""
        return self._stamp(next(self._pictures(packets), None))

    def frames(self, packets: Iterable[av.Packet | None], first_s: float = 0, skip_to_s: float = 0) -> Iterator[Frame]:
        """Yield the frames from ``skip_to_s`` on, given that the first picture is shown at ``first_s``."""
        time_s, last_stamp = first_s - self._interval_s, None
        recent_steps = deque([self._interval_s], maxlen=9)  # streams misstate their rate, and cameras slow at night
        for index, picture in enumerate(self._pictures(packets)):
            stamp = self._stamp(picture)
            step = self._interval_s
            if stamp is not None and last_stamp is not None and stamp > last_stamp:
                step = stamp - last_stamp
            time_s, last_stamp = time_s + step, stamp
            after_gap = self._is_gap(step, statistics.median_high(recent_steps))
            recent_steps.append(step)
            if time_s < skip_to_s:
                continue
            if picture is None or picture.is_corrupt:
                yield Frame(index, round(time_s, 6), None, damage="its data is corrupt")
            else:
                yield Frame(index, round(time_s, 6), self._as_shown(picture), after_gap=after_gap)

    def _stamp(self, picture: av.VideoFrame | None) -> float | None:
        ticks = getattr(picture, self._clock, None)
        return None if ticks is None else float(ticks * self._stream.time_base)

    def _pictures(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame | None]:
        """Yield None in place of each picture that does not decode, so that later ones keep their numbers."""
        started = False
        for packet in packets:
            try:
                for picture in self._stream.decode(packet):
                    started = True
                    yield picture
            except av.InvalidDataError:
                if started:  # a recording cut before a key frame simply starts later
                    yield None

    def _as_shown(self, picture: av.VideoFrame) -> Image:
        width = round(picture.width * (self._stream.sample_aspect_ratio or 1))
        tone_mapping = _TO_SDR if picture.color_trc in _HDR_TRANSFERS else {}
        rgb = self._reformatter.reformat(picture, width=width, format="rgb24", threads=1, **tone_mapping)
        image = cast("Image", rgb.to_ndarray())
        if (matrix := picture.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]  # shown x, y = a x + c y, b x + d y
            if abs(b) > abs(a):
                image, a, d = image.transpose(1, 0, 2), c, b
            image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(image)
