"""From frame scores to the intervals that a person would call one event."""

from collections import deque

from anomalib_transanomaly.settings import CLIP_LENGTH

from .result import Event, Result

MIN_FRAMES = CLIP_LENGTH + 1  # one bad frame spoils five scores, its own and the four predicted from it
MAX_GAP_S = 1.0
_ASSUMED_RATE = 10  # for frames that have no times, and a model that has no rate


class EventBuilder:
    """Opens an event once ``min_frames`` of the last ``2 * min_frames`` frames alarm; closes it after a quiet gap.

    Attributes:
        current: The event in progress.
    """

    def __init__(self, min_frames: int = MIN_FRAMES, max_gap_s: float = MAX_GAP_S, rate: float | None = None) -> None:
        self.current: Event | None = None
        self._min_frames = min_frames
        self._max_gap_s = max_gap_s
        self._rate = rate
        self._recent: deque[Result | None] = deque(maxlen=2 * min_frames)
        self._quiet_frames = 0

    def add(self, result: Result) -> Event | None:
        """Take the next scored frame and return the event in progress."""
        # Below about five frames a second, one quiet frame would already be the whole gap.
        if self.current and self._quiet_frames >= CLIP_LENGTH and self._quiet_s(self.current, result) > self._max_gap_s:
            self.close()
        self._quiet_frames = 0 if result.is_anomalous else self._quiet_frames + 1
        self._recent.append(result if result.is_anomalous else None)
        if result.is_anomalous:
            alarms = [result] if self.current else [alarm for alarm in self._recent if alarm]
            if not self.current and len(alarms) >= self._min_frames:
                self.current = Event(alarms[0].frame, result.frame, alarms[0].time_s, result.time_s, result)
            if event := self.current:
                event.end_frame, event.end_s = result.frame, result.time_s
                event.peak = max(event.peak, *alarms, key=lambda alarm: alarm.score)
        return self.current

    def close(self) -> None:
        """End the event in progress, and forget the frames before now."""
        if self.current:
            self.current.is_over = True
        self.current = None
        self._recent.clear()

    def _quiet_s(self, event: Event, result: Result) -> float:
        if result.time_s is None or event.end_s is None:
            return (result.frame - event.end_frame) / (self._rate or _ASSUMED_RATE)
        # Stamps can stall. Scored frames never come twice as fast as the model's rate.
        return max(result.time_s - event.end_s, self._quiet_frames / (2 * self._rate) if self._rate else 0)
