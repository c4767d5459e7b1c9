"""Turning a container's packets into the pictures and times that a player shows."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from anomalib_transanomaly.errors import VideoError

from .frame import Frame, Image, check_depth, check_size
from .stamps import MAX_RATE, Timeline

_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_TO_SDR: dict[str, Any] = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
_BARE_JPEGS = {"mpjpeg", "mjpeg", "jpeg_pipe"}  # they carry neither times nor a rate: FFmpeg makes up 25 a second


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


def has_stamps(stream: av.VideoStream) -> bool:
    """Tell whether the stream's format carries timestamps."""
    kind = stream.container.format
    return kind.name not in _BARE_JPEGS and av.format.Flags.no_timestamps not in av.format.Flags(kind.flags)


def pixel_aspect(stream: av.VideoStream) -> float:
    """Return a pixel's width over its height."""
    return float(stream.sample_aspect_ratio or 1)


def stated_rate(stream: av.VideoStream) -> float | None:
    """Return the frames a second that the stream claims, if that is a possible rate."""
    if stream.container.format.name in _BARE_JPEGS:
        return None
    rate = float((stream.average_rate if has_stamps(stream) else None) or stream.guessed_rate or 0)
    return rate if 0 < rate <= MAX_RATE else None


def packet_stamp(packet: av.Packet) -> float | None:
    """Return when a packet is decoded, in seconds. Unlike the times of showing, these rise in a file's order."""
    return None if packet.dts is None or not packet.time_base else packet.dts * float(packet.time_base)


def stamp_steps(packets: Iterable[av.Packet]) -> np.ndarray:
    """Return the steps between the packets' stamps."""
    steps = np.diff([stamp for stamp in map(packet_stamp, packets) if stamp is not None])
    return steps[steps >= 0]


class Decoder:
    """Decodes one video stream.

    Args:
        stream: The stream.
        name: What errors call it.
        interval_s: The time between frames that have no stamps.
        tick_s: The unit of the stamps, or None to ignore them.
    """

    def __init__(self, stream: av.VideoStream, name: str, interval_s: float, tick_s: float | None) -> None:
        self._stream = stream
        self._name = name
        self._interval_s = interval_s
        self._tick_s = tick_s
        self._reformatter = VideoReformatter()
        # AVI stores no presentation times, so with reordered frames only the decoding times rise.
        self._stamp_field = "dts" if stream.container.format.name == "avi" else "pts"

    def first_stamp(self, packets: Iterable[av.Packet | None]) -> float | None:
        """Return the timestamp of the first picture that decodes, in seconds."""
        return self._stamp(next(self._pictures(packets), None))

    def first_frame(self, packets: Iterable[av.Packet | None]) -> Frame | None:
        """Return the first picture that decodes, with its own timestamp for a time."""
        picture = next(self._pictures(packets), None)
        return picture and Frame(0, self._stamp(picture), self._as_shown(picture))

    def frames(
        self, packets: Iterable[av.Packet | None], first_s: float = 0, skip_to_s: float = 0, every_s: float = 0
    ) -> Iterator[Frame]:
        """Yield frames from ``skip_to_s`` on, ``every_s`` apart, given that the first is shown at ``first_s``."""
        timeline = Timeline(self._interval_s, first_s)
        for index, picture in enumerate(self._pictures(packets)):
            time_s, restarted = timeline.advance(self._stamp(picture))
            if time_s < skip_to_s:
                continue
            if every_s:
                skip_to_s = time_s + every_s - self._interval_s / 2
            if picture is None or picture.is_corrupt:
                yield Frame(index, time_s, None, damage="its data is corrupt")
                continue
            image = self._as_shown(picture)
            if index == 0 and picture.format.name.startswith("gray") and picture.format.components[0].bits > 8:
                check_depth(self._name, picture.to_ndarray(), image)
            yield Frame(index, time_s, image, after_gap=restarted)

    def _stamp(self, picture: av.VideoFrame | None) -> float | None:
        ticks = getattr(picture, self._stamp_field, None)
        return None if ticks is None or self._tick_s is None else ticks * self._tick_s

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
        return as_shown(picture, pixel_aspect(self._stream), self._reformatter)


def as_shown(picture: av.VideoFrame, aspect: float, reformatter: VideoReformatter) -> Image:
    """Return a picture in RGB, with the shape, rotation and colours that a player gives it."""
    width = round(picture.width * aspect)
    tone_mapping = _TO_SDR if picture.color_trc in _HDR_TRANSFERS else {}
    rgb = reformatter.reformat(picture, width=width, format="rgb24", threads=1, **tone_mapping)
    image = cast("Image", rgb.to_ndarray())
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]  # shown x, y = a x + c y, b x + d y
        if abs(b) > abs(a):
            image, a, d = image.transpose(1, 0, 2), c, b
        image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(image)
