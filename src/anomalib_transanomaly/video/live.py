"""Cameras and streams, which do not wait for the model."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import cast

import av
import cv2

from .decoding import Decoder, frame_rate, open_container
from .frame import Frame, Image, VideoError

logger = logging.getLogger(__name__)

RECONNECT_S = 10.0
_TIMEOUT_S = 10.0
_RETRY_S = 0.5
_BACKLOG_S = 1.0  # how far scoring may fall behind before frames are dropped
_BACKLOG_BYTES = 256 * 2**20
_MAX_RATE = 240  # a stream that does not know its rate states its clock's
_MAX_STEP_FRAMES = 2.5  # one lost frame is jitter; more is a gap
_SECRET_PARAMETER = re.compile(
    r"(?i)(?<=[?&;/])([\w-]*(?:pas|pwd|token|key|secret|auth|sig|user|usr|credential)[\w-]*=)[^&;]*"
)


def is_live(name: str) -> bool:
    """Tell a camera or a URL from a path."""
    return _is_camera(name) or re.match(r"[A-Za-z][\w+.-]+://", name) is not None


def _is_camera(name: str) -> bool:
    return name.startswith(("/dev/video", "/dev/v4l/")) or (name.isdecimal() and not Path(name).exists())


def without_credentials(text: str) -> str:
    """Return a URL without its user, password and secret parameters. Paths are returned as they are."""
    if "://" not in text:
        return text
    # Up to the last "@": people type passwords with "@" and "/" unescaped.
    return re.sub(r"://.*@", "://", _SECRET_PARAMETER.sub(r"\1***", text))


@dataclass
class _Connection:
    rate: float | None
    frames: Iterator[Frame]
    is_recording: bool = False


class LiveSource:
    """A camera or a stream, read in a thread so that a slow consumer gets the newest frames.

    Args:
        location: A camera's number or device, or a URL.
        reconnect_s: How long to try to get a dropped source back.
        burst: How many consecutive frames the consumer needs to make use of any.
    """

    def __init__(self, location: str, reconnect_s: float = RECONNECT_S, burst: int = 5) -> None:
        self.name = without_credentials(location)
        self._location = location
        self._reconnect_s = reconnect_s
        self._burst = burst
        self._stopped = threading.Event()
        self._connection = self._connect()
        self.rate = self._connection.rate

    def frames(self) -> Iterator[Frame]:
        """Yield every frame received. Those that had to be dropped have no image."""
        if self._connection.is_recording:  # a file behind a URL waits for us
            yield from self._connection.frames
            return
        backlog = _Backlog(self._burst)
        threading.Thread(target=self._receive, args=(backlog,), daemon=True).start()
        try:
            yield from backlog
        finally:
            self._stopped.set()

    def _receive(self, backlog: "_Backlog") -> None:
        try:
            for index, frame in enumerate(self._across_reconnects()):
                if self._stopped.is_set():
                    break
                backlog.put(replace(frame, index=index))
        except Exception as error:  # noqa: BLE001 (raised again in the consumer's thread)
            backlog.end(error)
        else:
            backlog.end(None)

    def _across_reconnects(self) -> Iterator[Frame]:
        """Yield the frames of one connection after another, on one clock."""
        connection: _Connection | None = self._connection
        last: Frame | None = None
        last_seen = time.monotonic()
        while connection is not None:
            offset_s = None
            for frame in connection.frames:
                resumed = offset_s is None and last is not None
                if offset_s is None:
                    offset_s = (last.time_s or 0) + time.monotonic() - last_seen if last else 0.0
                time_s = round(offset_s + (frame.time_s or 0), 6)
                last, last_seen = replace(frame, time_s=time_s, after_gap=frame.after_gap or resumed), time.monotonic()
                yield last
            if last is None:
                raise VideoError(f"{self.name}: gave no frames")
            if offset_s is not None:
                logger.warning("%s: the source stopped; trying to reconnect for %g s", self.name, self._reconnect_s)
                deadline = time.monotonic() + self._reconnect_s
            connection = self._reconnect(deadline)
        logger.warning("%s: the source did not come back", self.name)

    def _reconnect(self, deadline: float) -> _Connection | None:
        while time.monotonic() < deadline and not self._stopped.wait(_RETRY_S):
            try:
                return self._connect()
            except VideoError as error:
                logger.debug("%s", error)
        return None

    def _connect(self) -> _Connection:
        return self._connect_camera() if _is_camera(self._location) else self._connect_stream()

    def _connect_stream(self) -> _Connection:
        options = {"rtsp_flags": "prefer_tcp", "analyzeduration": str(av.time_base)}
        container, stream = open_container(self._location, self.name, timeout=_TIMEOUT_S, options=options)
        rate = frame_rate(stream)
        # MJPEG over HTTP carries no times: FFmpeg makes them up at 25 a second.
        timed = container.format.name not in {"mpjpeg", "mjpeg"}

        is_recording = timed and bool(container.duration)

        def packets() -> Iterator[av.Packet | None]:
            try:
                yield from container.demux(stream)
            except av.FFmpegError as error:  # FFmpeg reports even a stream's orderly end as an error
                yield None  # the decoder still holds frames
                if is_recording:
                    raise VideoError(f"{self.name}: cannot be read to its end ({error.strerror})") from None

        def frames() -> Iterator[Frame]:
            with container:
                yield from Decoder(stream, rate, lambda step, usual: step > _MAX_STEP_FRAMES * usual).frames(packets())

        if timed:
            return _Connection(rate if rate <= _MAX_RATE else None, frames(), is_recording)
        return _Connection(None, _timed_on_arrival(frames()))

    def _connect_camera(self) -> _Connection:
        camera = cv2.VideoCapture(int(self._location) if self._location.isdecimal() else self._location)
        if not camera.isOpened():
            raise VideoError(f"{self.name}: no such file, and no camera that can be opened")

        def frames() -> Iterator[Frame]:
            try:
                for index in count():
                    received, bgr = camera.read()
                    if not received:
                        return
                    yield Frame(index, None, cast("Image", cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)))
            finally:
                camera.release()

        return _Connection(max(camera.get(cv2.CAP_PROP_FPS), 0) or None, _timed_on_arrival(frames()))


def _timed_on_arrival(frames: Iterator[Frame]) -> Iterator[Frame]:
    started = last = None
    with closing(frames):  # type: ignore[type-var]
        for frame in frames:
            now = time.monotonic()
            started = started or now
            yield replace(frame, time_s=now - started, after_gap=now - (last or now) > _BACKLOG_S)
            last = now


class _Backlog:
    """Frames waiting for the consumer. Once it is behind, all but the newest ``burst`` lose their image."""

    def __init__(self, burst: int) -> None:
        self._burst = burst
        self._dropped: list[Frame] = []
        self._waiting: deque[tuple[float, Frame]] = deque()  # with their times of arrival
        self._ended = False
        self._error: Exception | None = None
        self._changed = threading.Condition()

    def put(self, frame: Frame) -> None:
        with self._changed:
            now = time.monotonic()
            self._waiting.append((now, frame))
            size = len(self._waiting) * (0 if frame.image is None else frame.image.nbytes)
            if self._dropped or now - self._waiting[0][0] > _BACKLOG_S or size > _BACKLOG_BYTES:
                while len(self._waiting) > self._burst:
                    self._dropped.append(replace(self._waiting.popleft()[1], image=None))
            self._changed.notify()

    def end(self, error: Exception | None) -> None:
        with self._changed:
            self._ended, self._error = True, error
            self._changed.notify()

    def __iter__(self) -> Iterator[Frame]:
        while frames := self._take():
            yield from frames
        if self._error:
            raise self._error

    def _take(self) -> list[Frame]:
        """Wait for frames and hand over a whole burst, so that even a slow consumer gets consecutive ones."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            frames, self._dropped = self._dropped, []
            return frames + [self._waiting.popleft()[1] for _ in range(min(self._burst, len(self._waiting)))]
