"""What timestamps tell: the time of each frame, the real frame rate, and how much time really passed."""

from collections import deque
from collections.abc import Sequence

import numpy as np

MAX_RATE = 500  # stamps that are closer together than this are counters, not times
_PAUSE_S = 2.0  # recorders that trigger on motion leave such holes
_WINDOW_S, _WINDOW_STEPS = 4.0, 32  # the rate is measured over both
_FEWEST_STEPS = 16
_SETTLED_STEPS = 5  # so many even steps are a new rate
_SETTLED_S = 0.5  # if they are shorter than before, they must also last this long


class Timeline:
    """Turns stamps, which may be missing or start again, into times that never fall.

    Args:
        interval_s: The step to take where the stamps give none.
        first_s: The time of the first frame.
    """

    def __init__(self, interval_s: float, first_s: float = 0) -> None:
        self._interval_s = interval_s
        self._time_s = first_s - interval_s
        self._latest: float | None = None

    def advance(self, stamp: float | None) -> tuple[float, bool]:
        """Return the next frame's time, and whether the stamps started again."""
        step = self._interval_s if stamp is None or self._latest is None else stamp - self._latest
        restarted = step < -3 * self._interval_s  # less is a frame that was stamped out of order
        self._time_s += self._interval_s if restarted else max(0, step)
        if restarted or step >= 0:
            self._latest = stamp
        return round(self._time_s, 6), restarted


def measure_period(steps_s: Sequence[float] | np.ndarray) -> float | None:
    """Return the time between a camera's frames, from the steps between their stamps, or None if they cannot tell."""
    steps = np.asarray(steps_s)
    if len(steps) < 2:
        return None
    steps = steps[steps <= max(_PAUSE_S, 10 * np.quantile(steps, 0.9))]
    # Lost frames only lengthen steps. Short ones mean jitter or bursts, which cancel out over time.
    short = steps < 0.6 * (steps.sum() - steps.max()) / max(1, len(steps) - 1)
    usual = ~short & (steps <= 1.5 * np.median(steps))
    burst_ends = np.flatnonzero(short[:-1] & ~short[1:]) + 1
    if short.mean() < 0.1 and usual.mean() >= 0.7:
        period = steps[usual].mean()
    elif len(burst_ends) > 1 and (short.mean() >= 0.4 or np.ptp(burst_ends) >= len(steps) / 2):
        period = steps[burst_ends[0] : burst_ends[-1]].mean()  # whole bursts only
    else:
        period = steps[: np.flatnonzero(~short)[-1] + 1].mean()  # without the burst in progress
    return float(period) if period * MAX_RATE >= 1 else None


def measure_rate(steps_s: Sequence[float] | np.ndarray, stated: float | None) -> float | None:
    """Return the measured frames a second. A stated rate that agrees is taken, since stamps are rounded."""
    if (period := measure_period(steps_s)) is None:
        return None
    return stated if stated and abs(stated * period - 1) < 0.01 else round(1 / period, 6)


class RateMeter:
    """Keeps measuring a source's rate, and takes the jitter out of its stamps.

    Args:
        period_s: The time between frames at the start.
        first_steps: The steps between the first stamps, if they were read ahead. They show the jitter to expect.

    Attributes:
        period_s: The time between frames lately.
    """

    def __init__(self, period_s: float, first_steps: Sequence[float] = ()) -> None:
        self.period_s = period_s
        self._steps: deque[float] = deque()
        self._even: list[float] = []  # the newest steps, as far back as they are alike
        self._jitter_s = _jitter_s(np.array(first_steps), period_s)
        self._unmeasured = 0

    def elapsed_s(self, step_s: float) -> float:
        """Return the time that really passed between two frames whose stamps are ``step_s`` apart."""
        self._add(step_s)
        beyond_jitter = step_s - self._jitter_s
        return beyond_jitter if beyond_jitter > 1.25 * self.period_s else self.period_s

    def _add(self, step_s: float) -> None:
        self._steps.append(step_s)
        while len(self._steps) > max(_WINDOW_STEPS, _WINDOW_S / self.period_s):
            self._steps.popleft()
        self._unmeasured += 1
        if abs(step_s / self.period_s - 1) < 0.05:
            self._even = []
            if self._unmeasured >= _FEWEST_STEPS:  # measuring every frame of a steady source would only cost time
                self._measure()
        elif self._settles_at(step_s):
            self._steps, self._even = deque(self._even), []
            self._measure()
        elif len(self._steps) >= _FEWEST_STEPS:
            self._measure()
        else:  # too few to correct the rate
            self._jitter_s = max(self._jitter_s, _jitter_s(np.array(self._steps), self.period_s))

    def _settles_at(self, step_s: float) -> bool:
        is_alike = self._even and abs(step_s - self._even[0]) < 0.15 * step_s
        self._even = [*self._even[-MAX_RATE:], step_s] if is_alike else [step_s]
        could_be_burst = step_s < self.period_s and sum(self._even) < _SETTLED_S
        return len(self._even) >= _SETTLED_STEPS and not could_be_burst

    def _measure(self) -> None:
        steps, self._unmeasured = np.array(self._steps), 0
        self.period_s = measure_period(steps) or self.period_s
        self._jitter_s = _jitter_s(steps, self.period_s)


def _jitter_s(steps: np.ndarray, period_s: float) -> float:
    """A frame may be as late as the frames of the longest burst were early."""
    is_early = steps < 0.75 * period_s
    earliness = np.where(is_early, period_s - steps, 0).cumsum()
    return float((earliness - np.maximum.accumulate(np.where(is_early, 0, earliness))).max(initial=0))
