"""One connection to a stream or a camera, with its rate measured before its first frame is handed over."""

import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import Generic, NamedTuple, TypeVar, cast
from urllib.error import URLError

import av
import cv2
import numpy as np
from av.container import InputContainer

from anomalib_transanomaly.errors import VideoError

from .decoding import Decoder, has_stamps, open_container, packet_stamp, pixel_aspect, stated_rate
from .frame import Frame, Image
from .locations import is_camera
from .packets import Codec, Packet, Tap
from .stamps import measure_period, measure_rate
from .tls import tls_arguments, tls_error

_TIMEOUT_S = 10.0
_PROBE_S, _PROBE_STEPS = 1.0, 6  # the rate is measured over both
_MAX_PROBE_S, _MAX_PROBE_FRAMES = 3.0, 512  # by then, stamps that show no rate never will
_ARRIVAL_TICK_S = 1e-6
_BUFFERED_S = 0.05  # what FFmpeg hands over this soon, it read while opening the stream
_SEGMENTED = {"hls", "dash"}
_Item = TypeVar("_Item")


class _Received(NamedTuple, Generic[_Item]):
    item: _Item
    arrival_s: float | None
    stamp_s: float | None


@dataclass
class Connection:
    """An open stream or camera.

    Attributes:
        rate: Its measured frames a second.
        frames: They end when the connection does.
        steps: Those between its first frames' stamps.
        is_recording: It has an end, and waits for its reader.
        head_start_s: How much video it may send at once when it is opened.
    """

    rate: float | None
    frames: Iterator[Frame]
    steps: Sequence[float] = ()
    is_recording: bool = False
    head_start_s: float = _MAX_PROBE_S


def connect(location: str, name: str, verify_tls: bool | str, tap: Tap | None = None) -> Connection:
    """Open a camera or a URL. Errors mention only ``name``."""
    if is_camera(location):
        return _connect_camera(location, name, tap)
    return _connect_stream(*open_stream(location, name, verify_tls), name, tap)


def open_stream(location: str, name: str, verify_tls: bool | str) -> tuple[InputContainer, av.VideoStream]:
    """Open a URL. Errors mention only ``name``."""
    options, arguments = tls_arguments(location, verify_tls, _TIMEOUT_S)
    options |= {"rtsp_flags": "prefer_tcp", "analyzeduration": str(av.time_base)}
    try:
        return open_container(location, name, timeout=_TIMEOUT_S, options=options, **arguments)
    except VideoError as error:
        # FFmpeg has no more to say of a failed handshake.
        is_tls = location.lower().startswith(("https:", "rtsps:", "rtmps:")) and "Input/output error" in str(error)
        raise (tls_error(name) if is_tls else error) from None
    except URLError as error:
        is_tls = isinstance(error.reason, ssl.SSLError)
        raise (tls_error(name) if is_tls else VideoError(f"{name}: cannot be opened ({error.reason})")) from None


def has_an_end(container: InputContainer, stream: av.VideoStream) -> bool:
    """Tell a recording from a live stream. Live fragmented MP4 states a duration too, but no size."""
    is_whole = container.format.name in {*_SEGMENTED, "rtsp"} or (container.size or 0) > 0
    return bool(has_stamps(stream) and container.duration) and is_whole


def _connect_stream(container: InputContainer, stream: av.VideoStream, name: str, tap: Tap | None) -> Connection:
    kind, is_recording, opened = container.format.name, has_an_end(container, stream), time.monotonic()

    def received() -> Iterator[_Received[av.Packet]]:
        try:
            for packet in container.demux(stream):
                if packet.size:
                    arrival_s = time.monotonic() - opened
                    stamp_s = packet_stamp(packet) if has_stamps(stream) else None
                    yield _Received(packet, arrival_s if arrival_s > _BUFFERED_S else None, stamp_s)
        except (av.FFmpegError, OSError) as error:  # FFmpeg reports even a live stream's orderly end as an error
            if is_recording:
                raise VideoError(f"{name}: cannot be read to its end ({error.strerror})") from None

    stated = stated_rate(stream)
    packets, stamp_steps, arrival_steps = _probed(received())
    rate = measure_rate(stamp_steps, stated)
    tick_s = float(stream.time_base) if rate and stream.time_base else None
    by_arrival = tick_s is None and not is_recording
    if by_arrival:
        rate, tick_s = measure_rate(arrival_steps, stated), _ARRIVAL_TICK_S
    rate = rate or stated

    def stamped() -> Iterator[av.Packet | None]:
        codec = Codec(stream.codec_context.name, stream.codec_context.extradata, pixel_aspect(stream), rate or 25)
        for packet, arrival_s, _ in packets:
            if by_arrival:
                packet.pts = packet.dts = None if arrival_s is None else round(arrival_s / _ARRIVAL_TICK_S)
            if tap:
                shown_s = None if packet.pts is None or tick_s is None else packet.pts * tick_s
                tap(Packet(codec, bytes(packet), packet.is_keyframe, opened + (arrival_s or 0), shown_s))
            yield packet
        yield None  # the decoder still holds frames

    def frames() -> Iterator[Frame]:
        with container:
            stated_s, reached_s = (container.duration or 0) / av.time_base, 0.0
            for frame in Decoder(stream, name, 1 / (rate or 25), tick_s).frames(stamped()):
                reached_s = frame.time_s or 0
                yield frame
        # A file that is sent without its size shows itself by ending on time. Reconnecting would replay it for ever.
        connection.is_recording |= stated_s > _MAX_PROBE_S and abs(reached_s - stated_s) < 2 / (rate or 25)

    steps = [] if by_arrival else stamp_steps.tolist()
    head_start_s = 3 * _TIMEOUT_S if kind in _SEGMENTED else _MAX_PROBE_S  # a player starts three segments behind
    return (connection := Connection(rate, frames(), steps, is_recording, head_start_s))


def _connect_camera(location: str, name: str, tap: Tap | None) -> Connection:
    camera = cv2.VideoCapture(int(location) if location.isdecimal() else location)
    if not camera.isOpened():
        raise VideoError(f"{name}: no such file, and no camera that can be opened")
    stated = max(camera.get(cv2.CAP_PROP_FPS), 0) or None

    def received() -> Iterator[_Received[Frame]]:
        started, codec = None, Codec("mjpeg", None, 1, stated or 25)
        try:
            for index in count():
                is_read, bgr = camera.read()
                if not is_read:
                    return
                started = started or time.monotonic()
                time_s = round(time.monotonic() - started, 6)
                if tap:
                    tap(Packet(codec, cv2.imencode(".jpg", bgr)[1].tobytes(), True, started + time_s, time_s))
                image = cast("Image", cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
                yield _Received(Frame(index, time_s, image), time_s, None)
        finally:
            camera.release()

    frames, _, arrival_steps = _probed(received())
    return Connection(measure_rate(arrival_steps, stated) or stated, (frame for frame, *_ in frames))


def _probed(
    received: Iterator[_Received[_Item]],
) -> tuple[Iterator[_Received[_Item]], np.ndarray, np.ndarray]:
    """Read items, each with its arrival and its stamp, until their rate shows.

    Returns:
        All the items, and the steps between the first ones' stamps and between their arrivals.
    """
    first: list[_Received[_Item]] = []
    stamp_steps = arrival_steps = np.empty(0)
    with suppress(StopIteration):
        while len(first) < _MAX_PROBE_FRAMES:
            first.append(next(received))
            arrival_steps = np.diff([arrival for _, arrival, _ in first if arrival is not None])
            stamp_steps = np.diff([stamp for *_, stamp in first if stamp is not None]).clip(0)
            is_late = len(arrival_steps) >= _PROBE_STEPS and arrival_steps.sum() > _MAX_PROBE_S
            if is_late or _shows_rate(stamp_steps if len(stamp_steps) else arrival_steps):
                break
    return chain(iter(first), received), stamp_steps, arrival_steps


def _shows_rate(steps: np.ndarray) -> bool:
    is_enough = len(steps) >= _PROBE_STEPS and steps.sum() >= max(_PROBE_S, 2.5 * steps.max())  # three bursts or more
    return bool(is_enough and measure_period(steps))
