"""``motion`` events: frames that alarm, strongly enough and for long enough."""

from collections import deque
from collections.abc import Callable

from anomalib_transanomaly.scene import unsquash
from anomalib_transanomaly.scene.incidents import event_frames
from anomalib_transanomaly.settings import CLIP_LENGTH

from .result import Event, Result

_LEAD_S = 2.0  # an event is dated from the alarms that led up to it, at most this far back


class MotionEvents:
    """Opens an event once ``min_frames`` of twice as many frames pass the bar. Any alarm keeps it open.

    Args:
        min_frames: None for what the bar was measured with.
        max_gap_s: The quiet time that ends an event.
        rate: The model's.
        margin_db: How far the bar lies above the threshold.

    Attributes:
        current: The event in progress.
    """

    def __init__(self, min_frames: int | None, max_gap_s: float, rate: float, margin_db: float = 0) -> None:
        self.current: Event | None = None
        self._min_frames = min_frames or event_frames(rate)
        self._max_gap_s, self._rate, self._margin_db = max_gap_s, rate, margin_db
        self._passed: deque[bool] = deque(maxlen=2 * self._min_frames)
        self._alarms: deque[Result] = deque(maxlen=max(2 * self._min_frames, round(_LEAD_S * rate)))
        self._quiet_frames = 0

    def add(self, result: Result, is_explained: Callable[[], bool] = bool) -> Event | None:
        """Take the next scored frame and return the event in progress. None begins while it ``is_explained``."""
        # Below about five frames a second, one quiet frame would already be the whole gap.
        if self.current and self._quiet_frames >= CLIP_LENGTH and self._quiet_s(self.current, result) > self._max_gap_s:
            self.close()
        self._quiet_frames = 0 if result.is_anomalous else self._quiet_frames + 1
        self._passed.append(unsquash(result.score) - unsquash(result.threshold) > self._margin_db)
        if not result.is_anomalous:
            if self._quiet_frames >= self._min_frames:
                self._alarms.clear()
            return self.current
        self._alarms.append(result)
        if self.current is None and sum(self._passed) >= self._min_frames and not is_explained():
            peak = max(self._alarms, key=lambda alarm: alarm.score)
            self.current = Event.since(self._alarms[0], "motion", peak, peak.score, peak.boxes[0])
        if event := self.current:
            event.extend_to(result)
            if result.score > event.peak_score:
                event.peak, event.peak_score, event.box = result, result.score, result.boxes[0]
        return event

    def close(self) -> None:
        """End the event in progress, and forget the frames before now."""
        if self.current:
            self.current.is_over = True
        self.current = None
        self._passed.clear()
        self._alarms.clear()

    def _quiet_s(self, event: Event, result: Result) -> float:
        if result.time_s is None or event.end_s is None:
            return (result.frame - event.end_frame) / self._rate
        # Stamps can stall. Scored frames never come twice as fast as the model's rate.
        return max(result.time_s - event.end_s, self._quiet_frames / (2 * self._rate))
