"""One camera's thread: connect, score, and connect again, for ever."""

import logging
import threading
import time
from collections import deque
from contextlib import closing
from typing import Any

from anomalib_transanomaly.errors import UsageError, VideoError
from anomalib_transanomaly.outputs.journal import spelled_utc
from anomalib_transanomaly.runtime import Detector, Event, Result
from anomalib_transanomaly.video import Frame, Image, LiveSource, Source, shown_name

from .alarms import Alarms

logger = logging.getLogger(__name__)

_RETRY_S = 1.0
_FIRST_FRAME_S = 15.0
_SPARE_S = 1.0  # beyond the silence that a source's own bursts explain
_COUNTED_S = 30.0
_LONGEST_LEAD_S = 10.0  # from the start of an event until it is known
_OFFLINE = "offline"


class Camera:
    """Watches one source, from when it is made until it is stopped.

    Attributes:
        picture: Its newest frame.
    """

    def __init__(self, name: str, location: str, detector: Detector, alarms: Alarms) -> None:
        self.name = name
        self.picture: Image | None = None
        self._location, self._detector, self._alarms = location, detector, alarms
        self._source: Source | None = None
        self._problem: str | None = None
        self._has_ended = False
        self._seen_s = time.monotonic()
        self._patience_s = _FIRST_FRAME_S
        self._events: dict[Event, float] = {}  # those announced, and what turns their times into monotonic ones
        self._counts = [0, 0, 0]  # frames: all, those to score, those skipped
        self._samples: deque[tuple[float, ...]] = deque([(self._seen_s, *self._counts)])
        self._lock, self._is_stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"camera {name}", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Notice a source that has gone silent, which its own thread cannot while it waits."""
        now_s = time.monotonic()
        with self._lock:
            if now_s - self._seen_s > self._patience_s and not self._has_ended:
                self._go_offline()
        self._alarms.clips.finish(now_s)

    def stop(self) -> None:
        """End its events now. Its thread ends as soon as the source lets it."""
        with self._lock:
            self._is_stopped.set()
            self._end_events()
            if _OFFLINE in self._alarms:
                self._alarms.end(_OFFLINE, time.monotonic())
        if isinstance(self._source, LiveSource):
            self._source.close()
        self._alarms.clips.finish()

    def join(self, timeout_s: float) -> None:
        """Wait for its thread."""
        self._thread.join(timeout_s)

    def status(self) -> dict[str, Any]:
        """Return its state, and its rates over the last half minute."""
        samples, now_s = self._samples, time.monotonic()
        samples.append((now_s, *self._counts))
        while len(samples) > 2 and samples[1][0] < now_s - _COUNTED_S:
            samples.popleft()
        seconds, frames, wanted, skipped = (new - old for old, new in zip(samples[0], samples[-1], strict=True))
        with self._lock:
            fault = next((event.reason for event in self._events if event.reason), None)
            state = _OFFLINE if _OFFLINE in self._alarms else fault or ("online" if self._counts[0] else "connecting")
            in_progress = [event.kind for event in self._events]
        return {
            "state": "ended" if self._has_ended else state,
            "problem": self._problem,
            "rate": round(frames / max(seconds, 1), 1),
            "skipped_share": round(skipped / max(wanted, 1), 4),
            "frames": self._counts[0],
            "last_frame": spelled_utc(time.time() - now_s + self._seen_s) if self._counts[0] else None,
            "in_progress": in_progress,
        }

    def _run(self) -> None:
        while not self._is_stopped.is_set() and not self._has_ended:
            try:
                self._follow()
            except Exception as error:  # noqa: BLE001 (whatever one camera sends, the service goes on)
                is_ours = isinstance(error, VideoError | UsageError)
                problem = str(error) if is_ours else f"{self.name}: cannot be scored ({type(error).__name__})"
                problem = problem.replace(
                    shown_name(self._location), self.name, problem.startswith(shown_name(self._location))
                )
                with self._lock:
                    if problem != self._problem and not self._is_stopped.is_set():
                        logger.warning("%s; trying again", problem)
                    self._problem = problem
                    self._go_offline()
            self._is_stopped.wait(_RETRY_S)

    def _follow(self) -> None:
        source = self._source = self._detector.open(self._location, self._alarms.clips.add)
        source.name = self.name
        with closing(self._detector.follow(source)) as frames:
            for frame, result in frames:
                with self._lock:
                    if self._is_stopped.is_set():
                        return
                    self._take(frame, result)
                if result and isinstance(source, LiveSource):  # the model has been compiled by now
                    self._patience_s = source.first.head_start_s + _SPARE_S
        with self._lock:
            self._end_events()
            self._has_ended = not source.is_live  # or a recording would be replayed for ever

    def _take(self, frame: Frame, result: Result | None) -> None:
        now_s, counts = time.monotonic(), self._counts
        is_skipped = frame.image is None and not (frame.damage or frame.surplus)
        counts[:] = counts[0] + 1, counts[1] + (not frame.surplus), counts[2] + is_skipped
        if frame.image is None:
            return
        self.picture, self._seen_s, self._problem = frame.image, now_s, None
        if _OFFLINE in self._alarms:
            self._alarms.end(_OFFLINE, now_s)
        for event in [event for event in self._events if event.is_over]:
            self._end(event)
        for event in result.events if result else ():
            offset_s = now_s - (frame.time_s or 0)
            if event not in self._events:
                # One that went on behind an outage is announced again, from now.
                since_s = max(offset_s + (event.start_s or 0), now_s - _LONGEST_LEAD_S)
                self._alarms.start(event, since_s, frame.image, **_details(event))
            self._events[event] = offset_s

    def _go_offline(self) -> None:
        if _OFFLINE not in self._alarms and not self._is_stopped.is_set():
            self._end_events()
            size = None if self.picture is None else list(self.picture.shape[1::-1])
            details = {"kind": "camera", "reason": _OFFLINE, "score": 1.0, "box": size and [0, 0, *size], "size": size}
            self._alarms.start(_OFFLINE, self._seen_s, self.picture, **details)

    def _end_events(self) -> None:
        for event in list(self._events):
            self._end(event)

    def _end(self, event: Event) -> None:
        self._alarms.end(event, self._events.pop(event) + (event.end_s or 0), **_details(event))


def _details(event: Event) -> dict[str, Any]:
    details = {"kind": event.kind} | ({"reason": event.reason} if event.reason else {})
    return details | {"score": round(event.peak_score, 4), "box": list(event.box), "size": list(event.peak.size)}
