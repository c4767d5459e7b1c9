"""Fitting a source to the frame rate that a model learnt."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .frame import Frame, Source, VideoError

_TOLERANCE = 0.2 + 1e-6  # of the training rate


def is_slower(source: Source, rate: float | None) -> bool:
    """Tell whether the source has too few frames a second for a model trained at ``rate``."""
    return bool(rate and source.rate and source.rate < rate * (1 - _TOLERANCE))


def paced(
    source: Source, rate: float | None, frames: Iterable[Frame] | None = None, *, allow_slower: bool = False
) -> Iterator[Frame]:
    """Return the source's frames (or ``frames`` of it), with those beyond ``rate`` a second marked as surplus.

    Raises:
        VideoError: If the source is slower, where everything would seem to move too fast.
    """
    if is_slower(source, rate) and not allow_slower:
        raise VideoError(
            f"{source.name}: has {source.rate:.4g} frames a second and the model learnt {rate:.4g}, so all motion "
            "would look too fast. Train on video of this rate, or set allow_slower to true"
        )
    frames = source.frames() if frames is None else frames
    if rate and source.rate and source.rate > rate * (1 + _TOLERANCE):
        return _thinned(frames, 1 / rate, slack_s=0.499 / source.rate)
    return iter(frames)


def _thinned(frames: Iterable[Frame], interval_s: float, slack_s: float) -> Iterator[Frame]:
    """Keep the frame nearest to each tick of the model's clock."""
    due_s = -interval_s
    for frame in frames:
        time_s = frame.time_s or 0
        if time_s < due_s - slack_s and not frame.after_gap:
            yield replace(frame, surplus=True)
            continue
        on_time = abs(time_s - due_s) < interval_s and not frame.after_gap
        due_s = (due_s if on_time else time_s) + interval_s
        yield frame
