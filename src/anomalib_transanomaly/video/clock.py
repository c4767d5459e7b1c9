"""The one clock. For every source, in training and in scoring, it decides gaps, thinning and spacing."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from anomalib_transanomaly.errors import VideoError
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT

from .backlog import kept_current
from .frame import Frame, Source, blamed_on
from .live import LiveSource
from .repeats import Padding
from .stamps import RateMeter

logger = logging.getLogger(__name__)

_TOLERANCE = 0.2 + 1e-6  # of the model's rate: within it, a source is neither thinned nor refused
_GAP_FRAMES = 4.5  # up to three lost frames are bridged
_SAME_SPACING = 0.04  # stamps are rounded, and video at the model's rate must score as if it had none
_NOTICE_FRAMES = 20


def check_rate_suffices(source: Source, model_rate: float | None) -> None:
    """Refuse a source that starts with too few frames a second for the model."""
    if model_rate and source.rate and source.rate < model_rate * (1 - _TOLERANCE):
        raise VideoError(
            f"{source.name}: has {source.rate:.4g} frames a second and the model learnt {model_rate:.4g}, so it would "
            "miss more. Train on video of this rate, or set allow_slower to true"
        )


class Clock:
    """Marks the frames of one source for one model.

    Args:
        name: The source's.
        source_rate: Its rate at the start, if known.
        model_rate: The rate that the model learnt. Without one, the source's is taken for it.
        first_steps: The steps between its first stamps, if they were read ahead.
    """

    def __init__(
        self, name: str, source_rate: float | None, model_rate: float | None, first_steps: Sequence[float] = ()
    ) -> None:
        rate = model_rate or source_rate
        self._name = name
        self._is_timed = bool(rate)
        self._interval_s = 1 / (rate or 1)
        self._meter = RateMeter(1 / (source_rate or rate or 1), first_steps)
        self._padding = Padding()
        self._last_time_s: float | None = None
        self._now_s = self._due_s = 0.0  # without jitter
        self._clip_times: deque[float] = deque(maxlen=CLIP_LENGTH)
        self._spacings: deque[float] = deque(maxlen=_NOTICE_FRAMES)
        self._noticed = False

    def tick(self, frame: Frame) -> Frame:
        """Return the next frame with its ``after_gap``, ``surplus`` and ``spacing``."""
        elapsed_s = self._elapsed_s(frame)
        self._now_s += elapsed_s
        after_gap = frame.after_gap or elapsed_s > _GAP_FRAMES * max(self._meter.period_s, self._interval_s)
        is_repeat = frame.image is not None and self._padding.is_repeat(frame.image)
        if self._clip_times and not after_gap and (is_repeat or self._is_early()):
            return replace(frame, surplus=True)

        on_time = self._clip_times and not after_gap and abs(self._now_s - self._due_s) < self._interval_s
        self._due_s = (self._due_s if on_time else self._now_s) + self._interval_s
        if after_gap:
            frame = replace(frame, after_gap=True)
        if frame.ends_history:
            self._clip_times.clear()
        if frame.image is not None:
            self._clip_times.append(self._now_s)
        spacing = self._spacing() if len(self._clip_times) == CLIP_LENGTH else 1
        return frame if spacing == 1 else replace(frame, spacing=spacing)

    def frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield frames marked, and name the damaged ones."""
        with blamed_on(self._name):
            for frame in frames:
                if frame.damage:
                    logger.warning("%s: frame %d is damaged and left out (%s)", self._name, frame.index, frame.damage)
                yield self.tick(frame)

    def _elapsed_s(self, frame: Frame) -> float:
        last_s, self._last_time_s = self._last_time_s, frame.time_s
        if frame.time_s is None or last_s is None or frame.after_gap or not self._is_timed:
            return self._meter.period_s
        return self._meter.elapsed_s(max(0, frame.time_s - last_s))

    def _is_early(self) -> bool:
        """Of a faster source, only the frame nearest to each tick of the model's clock is kept."""
        period_s = self._meter.period_s
        return period_s * (1 + _TOLERANCE) < self._interval_s and self._now_s < self._due_s - 0.499 * period_s

    def _spacing(self) -> float:
        spacing = (self._clip_times[-1] - self._clip_times[0]) / CONTEXT / self._interval_s
        self._spacings.append(spacing)
        if not self._noticed and len(self._spacings) == _NOTICE_FRAMES and min(self._spacings) * (1 - _TOLERANCE) > 1:
            self._noticed = True
            logger.warning(
                "%s: its frame rate has fallen to %.0f%% of the model's. Motion is judged per second, but subtle "
                "anomalies may be missed",
                self._name,
                100 / spacing,
            )
        return 1.0 if abs(spacing - 1) < _SAME_SPACING else spacing


def clocked_frames(source: Source, model_rate: float | None, *, allow_slower: bool = False) -> Iterator[Frame]:
    """Return every frame of a source, marked for scoring.

    Raises:
        VideoError: If the source starts slower than the model.
    """
    if not allow_slower:
        check_rate_suffices(source, model_rate)
    if source.rate and not model_rate:
        logger.warning(
            "%s: has %.4g frames a second, but the model does not know the frame rate that it learnt, so its scores "
            "are right only if that was the same. Train it with --data.frame_rate",
            source.name,
            source.rate,
        )
    if not (isinstance(source, LiveSource) and source.is_live):
        return Clock(source.name, source.rate, model_rate).frames(source.frames())
    clock = Clock(source.name, source.rate, model_rate, source.first.steps)
    return kept_current(clock.frames(source.frames()), source.first.head_start_s)
