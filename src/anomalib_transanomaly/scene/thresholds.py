"""The alarm threshold, from the scores of normal video alone, and the scale of scores around it."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anomalib_transanomaly.settings import check_false_alarm_rate

from .arrays import Floats

_SCALE_DB = 3.0  # this far above the threshold scores 0.75
_MAX_SCORES = 8192
_ENOUGH_ALARMS = 10  # a quantile with fewer scores above it is mostly noise
_TAIL_SCORES, _TAIL_SHARE = 50, 0.2  # the tail's decay is measured on the fewer of these
_MARGIN_DB = 0.01  # identical scores, as of a still scene, must not alarm through rounding


def squash(excess_db: Any) -> Any:
    """Map dB over the threshold to a score in (0, 1), so slowly that float32 makes no ties, as a sigmoid would."""
    return 0.5 + 0.5 * excess_db / (_SCALE_DB + abs(excess_db))


def unsquash(score: Any) -> Any:
    """Return the dB over the threshold that a score stands for."""
    return _SCALE_DB * (2 * score - 1) / (1 + 1e-9 - abs(2 * score - 1))


def representative(scores: Floats, weights: ArrayLike) -> Floats:
    """Return a bounded number of equally likely scores (2, M), given scores (2, N) and how much each stands for."""
    weights = np.asarray(weights, np.float64)
    if scores.shape[1] <= _MAX_SCORES and np.ptp(weights) == 0:
        return scores
    count = min(scores.shape[1], _MAX_SCORES)
    shares = (np.arange(count) + 0.5) / count
    return np.array([np.quantile(row, shares, weights=weights, method="inverted_cdf") for row in scores], np.float32)


def is_rough(count: int, false_alarm_rate: float) -> bool:
    """Tell whether ``count`` normal scores are too few to read the threshold off them."""
    return count * false_alarm_rate < _ENOUGH_ALARMS


def alarm_threshold(normal_scores: ArrayLike, false_alarm_rate: float) -> float:
    """Return the raw score that ``false_alarm_rate`` of normal frames exceed.

    Beyond the highest quantile that the scores can support, the tail is taken to decay exponentially.
    """
    check_false_alarm_rate(false_alarm_rate)
    scores = np.asarray(normal_scores, dtype=np.float64)
    tail = min(_TAIL_SHARE, _TAIL_SCORES / len(scores))
    supported_rate = max(false_alarm_rate, min(tail, _ENOUGH_ALARMS / len(scores)))
    anchor, tail_start = np.quantile(scores, [1 - supported_rate, 1 - tail])
    decay = (scores[scores >= tail_start] - tail_start).mean()
    return float(anchor + decay * math.log(supported_rate / false_alarm_rate)) + _MARGIN_DB
