"""Reading a live source in a thread, so that a consumer that falls behind gets the newest frames."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from anomalib_transanomaly.settings import CLIP_LENGTH

from .frame import Frame

_MAX_LAG_S = 1.0
_MAX_BYTES = 256 * 2**20
_MEMORY_S = 30.0  # for how long a silence tells how much video the source sends at once


def kept_current(frames: Iterator[Frame], head_start_s: float) -> Iterator[Frame]:
    """Yield every frame. Those that had to be dropped have no image.

    Args:
        frames: A live source's, marked by its clock.
        head_start_s: How much video the source may send at once when it is opened.
    """
    backlog = _Backlog(head_start_s)
    threading.Thread(target=backlog.fill, args=(frames,), daemon=True).start()
    try:
        yield from backlog.take()
        backlog.start_counting_lag()  # a model is compiled for its first frame, and that wait is no lag
        while taken := backlog.take():
            yield from taken
    finally:
        backlog.stop()


class _Backlog:
    """Frames waiting for the consumer, each due when a player would show it.

    A source such as HLS sends seconds of video at once. That is not lag, as long as each frame is taken when due.
    """

    def __init__(self, head_start_s: float) -> None:
        self._waiting: deque[tuple[float, Frame]] = deque()  # with the times that they are due
        self._bytes = self._to_score = 0
        self._dropped: list[Frame] = []
        self._last_due = self._last_arrival = time.monotonic()
        self._last_time_s = 0.0
        self._silences = deque([(self._last_arrival, head_start_s)])  # when each ended and its length, longest first
        self._ended = self._counts_lag = False
        self._error: Exception | None = None
        self._changed = threading.Condition()

    def fill(self, frames: Iterator[Frame]) -> None:
        try:
            for frame in frames:
                if self._ended:
                    break
                self._put(frame)
        except Exception as error:  # noqa: BLE001 (raised again in the consumer's thread)
            self._error = error
        self.stop()

    def stop(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def start_counting_lag(self) -> None:
        with self._changed:
            now, self._counts_lag = time.monotonic(), True
            self._waiting = deque((max(due, now), frame) for due, frame in self._waiting)

    def take(self) -> list[Frame]:
        """Wait for frames and hand over up to a whole clip, so that even a slow consumer gets consecutive ones."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            self._drop_overdue()
            frames, self._dropped = self._dropped, []
            left = self._to_score - CLIP_LENGTH
            while self._waiting and self._to_score > left:
                frames.append(self._pop())
            self._changed.notify_all()
        if self._error and not frames:
            raise self._error
        return frames

    def _put(self, frame: Frame) -> None:
        due = self._due(frame)
        with self._changed:
            # An early frame can wait outside for room. One that is due cannot.
            self._changed.wait_for(lambda: self._bytes < _MAX_BYTES or self._ended, due - time.monotonic())
            if frame.surplus and self._bytes > _MAX_BYTES / 2:
                frame = replace(frame, image=None)
            self._waiting.append((due, frame))
            self._count(frame, 1)
            self._drop_overdue()
            self._changed.notify_all()
        self._last_arrival = time.monotonic()

    def _due(self, frame: Frame) -> float:
        now, silences = time.monotonic(), self._silences
        while silences and silences[-1][1] <= now - self._last_arrival:
            silences.pop()
        silences.append((now, now - self._last_arrival))
        while silences[0][0] < now - _MEMORY_S:
            silences.popleft()
        step_s = 0 if frame.after_gap else (frame.time_s or 0) - self._last_time_s
        self._last_time_s = frame.time_s or 0
        self._last_due = min(max(now, self._last_due + step_s), now + silences[0][1])
        return self._last_due

    def _drop_overdue(self) -> None:
        now = time.monotonic()
        is_late = self._counts_lag and self._waiting and now - self._waiting[0][0] > _MAX_LAG_S
        if self._waiting and (self._dropped or is_late or self._bytes > 2 * _MAX_BYTES):
            while self._to_score > CLIP_LENGTH and self._waiting[0][0] <= now:
                self._dropped.append(replace(self._pop(), image=None))

    def _pop(self) -> Frame:
        _, frame = self._waiting.popleft()
        self._count(frame, -1)
        return frame

    def _count(self, frame: Frame, sign: int) -> None:
        self._bytes += sign * (0 if frame.image is None else frame.image.nbytes)
        self._to_score += sign * (not frame.surplus)
