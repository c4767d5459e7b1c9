"""The alarm threshold, from the scores of normal video alone."""

import math

import numpy as np
from numpy.typing import ArrayLike

from anomalib_transanomaly.settings import check_false_alarm_rate

_ENOUGH_ALARMS = 10  # a quantile with fewer scores above it is mostly noise
_TAIL_SCORES, _TAIL_SHARE = 50, 0.2  # the tail's decay is measured on the fewer of these
_MARGIN_DB = 0.01  # identical scores, as of a still scene, must not alarm through rounding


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
