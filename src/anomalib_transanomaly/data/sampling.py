"""Choosing the parts of a long recording to learn from."""

import numpy as np
from numpy.typing import ArrayLike

_EVEN_SHARE = 0.25  # of the choices, so that every hour's light is seen, however still it is


def chosen_by_activity(activity: ArrayLike, count: int) -> dict[int, float]:
    """Choose ``count`` segments, the more likely the more happens in them, and spread over time.

    Returns:
        By each one's position, how many segments it stands for: 1 over its chance.
    """
    activity = np.asarray(activity, np.float64)
    shares = _EVEN_SHARE / len(activity) + (1 - _EVEN_SHARE) * activity / (activity.sum() or 1)
    chances, is_certain = np.ones_like(shares), np.zeros(len(shares), bool)
    while count < len(shares):  # what would be chosen more than once gives its surplus to the rest
        chances = np.where(is_certain, 1, shares * (count - is_certain.sum()) / shares[~is_certain].sum())
        if chances.max() <= 1:
            break
        is_certain |= chances > 1
    chosen = np.searchsorted(chances.cumsum(), np.arange(min(count, len(shares))) + 0.5)
    return {at: 1 / chances[at].item() for at in chosen.tolist()}
