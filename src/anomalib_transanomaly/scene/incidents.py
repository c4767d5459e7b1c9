"""The bar for events, from the worst moments of normal video."""

import math
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from anomalib_transanomaly.settings import CLIP_LENGTH

from .arrays import Floats

FALSE_EVENTS_PER_HOUR = 0.5
_MOTION_SHARE = 0.5  # of the false events; still events have the rest
_APART_S = 10.0  # peaks closer than this are one incident
_MAX_PEAKS = 2000
_SUSTAINED_S = 0.5
_ODD_DB, _ODD_INCIDENTS, _ODD_SHARE, _ODD_S = 3.0, 3, 0.06, 20.0
_SLOPE_SHARE, _SLOPES_DB = 0.4, (0.3, 0.7)  # of the distance from the median level to the 90th percentile


def event_frames(rate: float) -> int:
    """Return how many frames, of twice as many, make an event. One bad frame spoils five scores."""
    return max(CLIP_LENGTH + 1, round(_SUSTAINED_S * rate))


def sustained(scores: Floats, count: int) -> Floats:
    """Return, for each of consecutive frames, the score that ``count`` of the last ``2 * count`` reach."""
    windows = sliding_window_view(np.pad(scores, (2 * count - 1, 0), constant_values=-np.inf), 2 * count)
    return np.partition(windows, count, axis=1)[:, count]


def peak_positions(levels: Floats, rate: float) -> list[int]:
    """Return where each incident in a series peaks, the highest first."""
    reach, taken, peaks = round(_APART_S * rate), ~np.isfinite(levels), []
    for at in np.argsort(-levels, kind="stable").tolist():
        if not taken[at]:
            peaks.append(at)
        taken[max(0, at - reach) : at + reach + 1] = True  # also on its slopes, so that a long incident is one
    return peaks


def odd_frames(series: list[Floats], rate: float) -> list[np.ndarray]:
    """Mark the few seconds, if there are any, whose raw scores stand far above all the rest of normal video."""
    count = event_frames(rate)
    levels = [sustained(scores, count) for scores in series]
    peaks = sorted((each[at] for each in levels for at in peak_positions(each, rate)), reverse=True)
    most = min(_ODD_SHARE * sum(map(len, series)), _ODD_S * rate)
    marked = [np.zeros(len(scores), bool) for scores in series]
    for odd, rest in islice(pairwise(peaks), _ODD_INCIDENTS):
        if odd - rest > _ODD_DB:
            # A level is sustained after the frames that raised it.
            above = [np.convolve(each > rest, np.ones(2 * count))[2 * count - 1 :] > 0 for each in levels]
            marked = above if sum(map(np.sum, above)) <= most else marked
    return marked


def seconds_needed(per_hour: float, share: float = _MOTION_SHARE) -> float:
    """Return how much normal video it takes to measure the bar, and not to extrapolate it."""
    return 3600 / (share * per_hour)


@dataclass(frozen=True, eq=False)
class Incidents:
    """The highest levels that normal video held for long enough to make an event.

    Attributes:
        peaks_db: Highest first.
        counts: How many incidents each stands for, where only a sample of the video was scored.
        seconds: Of all that video.
        slope_db: How far the bar rises, beyond the highest peak, for each factor of e in the rate.
        floor_db: The bar is never lower.
        share: Of the rate that a user asks for, how much these may use.
    """

    peaks_db: Floats
    counts: Floats
    seconds: float
    slope_db: float
    floor_db: float = -math.inf
    share: float = _MOTION_SHARE

    @classmethod
    def of(cls, series: list[Floats], weights: ArrayLike, rate: float, seconds: float) -> Self:
        """Find the incidents in series of sustained levels, which have ``rate`` values a second."""
        found = [
            (levels[at], weight)
            for levels, weight in zip(series, np.broadcast_to(weights, len(series)), strict=True)
            for at in peak_positions(levels, rate)
        ]
        peaks, counts = np.array(sorted(found, reverse=True)[:_MAX_PEAKS], np.float32).reshape(-1, 2).T
        levels = np.concatenate([[], *series])
        spread = np.ptp(np.quantile(levels[np.isfinite(levels)], [0.5, 0.9])) if found else 0
        return cls(peaks, counts, seconds, float(np.clip(_SLOPE_SHARE * spread, *_SLOPES_DB)))

    def bar_db(self, per_hour: float) -> float:
        """Return the level above which this kind of event is false at its share of ``per_hour``."""
        if not len(self.peaks_db):
            return self.floor_db
        allowed, reached = self.seconds / seconds_needed(per_hour, self.share), self.counts.cumsum()
        beyond = self.slope_db * max(0.0, math.log(reached[0] / allowed))
        return max(self.floor_db, float(np.interp(allowed, reached, self.peaks_db)) + beyond)

    def merged(self, other: Self) -> Self:
        """Return the incidents of both videos."""
        peaks, counts = np.hstack([[self.peaks_db, self.counts], [other.peaks_db, other.counts]])
        order = np.argsort(-peaks)[:_MAX_PEAKS]
        return replace(self, peaks_db=peaks[order], counts=counts[order], seconds=self.seconds + other.seconds)

    def accepting(self, other: Self, per_hour: float) -> Self:
        """Return ``merged`` incidents whose bar the other video, taken alone, passes no more often than it may."""
        floor_db = replace(other, slope_db=0.0).bar_db(per_hour) + self.slope_db
        merged = self.merged(other)
        return merged if merged.bar_db(per_hour) > floor_db else replace(merged, floor_db=floor_db)
