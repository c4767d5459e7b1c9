"""Cameras and streams, across the connections that they drop."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from anomalib_transanomaly.errors import VideoError

from .connection import Connection, connect
from .frame import Frame, blamed_on
from .locations import shown_name
from .packets import Tap

logger = logging.getLogger(__name__)

RECONNECT_S = 10.0
_RETRY_S = 0.5


class LiveSource:
    """A camera, a stream, or a recording behind a URL.

    Args:
        location: A camera's number or device, or a URL.
        reconnect_s: How long to try to get a dropped source back.
        verify_tls: Whether to check a server's certificate, or the file of certificates to check it against.
        tap: Is given each packet as it arrives.

    Attributes:
        first: Its first connection.
        is_lost: Its frames ended because it did not come back.
    """

    def __init__(
        self, location: str, reconnect_s: float = RECONNECT_S, verify_tls: bool | str = True, tap: Tap | None = None
    ) -> None:
        self.name = shown_name(location)
        self._location = location
        self._reconnect_s = reconnect_s
        self._verify_tls = verify_tls
        self._tap = tap
        self._is_closed = threading.Event()
        self.first = self._connect()
        self.rate = self.first.rate
        self.is_live = not self.first.is_recording
        self.is_lost = False

    def frames(self) -> Iterator[Frame]:
        """Yield the frames of one connection after another, numbered and timed as one video."""
        connection: Connection | None = self.first
        last: Frame | None = None
        last_seen = deadline = time.monotonic()
        while connection is not None:
            offset_s = None
            for frame in connection.frames:
                if self._is_closed.is_set():
                    return
                is_resumed = offset_s is None and last is not None
                if offset_s is None:
                    offset_s = (last.time_s or 0) + time.monotonic() - last_seen if last else 0.0
                index, time_s = last.index + 1 if last else 0, round(offset_s + (frame.time_s or 0), 6)
                last = replace(frame, index=index, time_s=time_s, after_gap=frame.after_gap or is_resumed)
                last_seen = time.monotonic()
                yield last
            if last is None:
                raise VideoError(f"{self.name}: gave no frames")
            if connection.is_recording:
                return
            if offset_s is not None:
                how_long = f" for {self._reconnect_s:g} s" if math.isfinite(self._reconnect_s) else ""
                logger.warning("%s: the source stopped; trying to reconnect%s", self.name, how_long)
                deadline = time.monotonic() + self._reconnect_s
            connection = self._reconnect(deadline)
            if connection and connection.is_recording:  # a broadcast that has ended, and would start over
                return
        self.is_lost = True

    def close(self) -> None:
        """Make the frames end, from any thread, as soon as the connection gives one or fails."""
        self._is_closed.set()

    def _reconnect(self, deadline: float) -> Connection | None:
        while time.monotonic() < deadline and not self._is_closed.wait(_RETRY_S):
            try:
                return self._connect()
            except VideoError as error:
                logger.debug("%s", error)
        return None

    def _connect(self) -> Connection:
        with blamed_on(self.name):
            return connect(self._location, self.name, self._verify_tls, self._tap)
