"""Scoring frames as they come."""

import logging
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Self, get_args

import numpy as np

from anomalib_transanomaly.calibration import alarm_threshold
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import Frame, Image, LiveSource, Source, VideoError, open_source, paced

from .backend import READ_AHEAD, Backend, Pending, Precision, Step
from .events import MAX_GAP_S, MIN_FRAMES, Event, EventBuilder
from .result import Result

logger = logging.getLogger(__name__)

Location = str | os.PathLike[str] | int
_Started = tuple[Frame, Pending | None]
_MAX_THINNING = 8  # frames that may wait for each pending answer
_NEARLY_ALL = 0.9
_FEWEST_JUDGED = 20
_JUDGED_AT = 300  # frames: a stream has no end to wait for


class Detector:
    """Scores one stream of frames, encoding each frame once.

    Example:
        >>> detector = Detector.load("model.xml")
        >>> for result in detector.score("clip.mp4"):
        ...     print(result.frame, result.score, result.boxes)
    """

    # One stream's state
    _step: Step | None
    _events: EventBuilder
    _name: str
    _pushed: int
    _scored: int
    _alarms: int

    def __init__(
        self,
        backend: Backend,
        *,
        threshold: float = 0.5,
        false_alarm_rate: float | None = None,
        allow_slower: bool = False,
        min_event_frames: int = MIN_FRAMES,
        max_event_gap_s: float = MAX_GAP_S,
    ) -> None:
        if not 0 < threshold < 1:
            raise UsageError(f"threshold is {threshold}; scores lie between 0 and 1, and the calibrated one is 0.5")
        if min_event_frames < 1 or not max_event_gap_s >= 0:
            raise UsageError("min_event_frames must be 1 or more, and max_event_gap_s 0 or more")
        self.threshold = threshold
        self.frame_rate = backend.info.frame_rate
        self._backend = backend
        self._allow_slower = allow_slower
        self._event_rule = (min_event_frames, max_event_gap_s)
        rate = backend.info.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        self._raw_thresholds = np.array([alarm_threshold(s, rate) for s in backend.info.normal_scores], np.float32)
        self._begin()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: Precision = "auto",
        threshold: float = 0.5,
        false_alarm_rate: float | None = None,
        allow_slower: bool = False,
        min_event_frames: int = MIN_FRAMES,
        max_event_gap_s: float = MAX_GAP_S,
    ) -> Self:
        """Load a checkpoint or an OpenVINO export.

        Args:
            path: A ``.ckpt``, or an export's ``model.xml``.
            device: ``cpu`` or ``cuda`` for a checkpoint; an OpenVINO device for an export.
            precision: ``auto`` lets an export that is not quantised use bfloat16, if the CPU has it.
            threshold: The score above which a frame alarms.
            false_alarm_rate: Moves the score's 0.5 to this share of normal frames, in place of the model's own.
            allow_slower: Score sources that have fewer frames a second than the model learnt.
            min_event_frames: The alarming frames that make an event.
            max_event_gap_s: The quiet time that ends one.
        """
        path = Path(path)
        if not path.is_file():
            raise UsageError(f"{path}: no such model file")
        if precision not in get_args(Precision):
            raise UsageError(f"precision is {precision!r}; it must be auto or f32")
        backend: Backend
        if path.suffix == ".xml":
            from .openvino_backend import OpenVINOBackend

            backend = OpenVINOBackend(path, precision, device)
        elif path.suffix == ".ckpt":
            from .torch_backend import TorchBackend

            backend = TorchBackend(path, device)
        else:
            raise UsageError(f"{path}: expected a checkpoint (.ckpt) or an OpenVINO export (.xml)")
        return cls(
            backend,
            threshold=threshold,
            false_alarm_rate=false_alarm_rate,
            allow_slower=allow_slower,
            min_event_frames=min_event_frames,
            max_event_gap_s=max_event_gap_s,
        )

    def new_stream(self) -> Self:
        """Return a detector for another stream, which shares this one's loaded model and may run in another thread."""
        stream = copy(self)
        stream._begin()  # noqa: SLF001
        return stream

    def reset(self) -> None:
        """Forget the frames pushed so far, as before another video or after a gap."""
        self._events.close()
        self._begin()

    def push(self, frame: Image, time_s: float | None = None) -> Result | None:
        """Score the next frame: RGB, uint8, (H, W, 3). The first four have no score."""
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] == (3,) and frame.size):
            found = f"{frame.dtype} {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
            raise UsageError(f"A frame must be an RGB uint8 array of shape (H, W, 3), not {found}")
        if time_s is None and self.frame_rate:
            time_s = self._pushed / self.frame_rate
        self._pushed += 1
        self._step = self._step or self._backend.start(self._raw_thresholds)
        pending = self._step(np.ascontiguousarray(frame))
        return self._judge(pending, frame, self._pushed - 1, time_s) if pending else None

    def score(self, source: Location) -> Iterator[Result]:
        """Yield the result of every scored frame of a video, frame folder, camera or URL."""
        return (result for _, result in self.new_stream().follow(open_source(source)) if result)

    def events(self, source: Location) -> Iterator[Event]:
        """Yield each event of a source as it begins. It goes on growing until its ``is_over``."""
        last = None
        for result in self.score(source):
            if result.event and result.event is not last:
                yield (last := result.event)

    def follow(self, source: Source) -> Generator[tuple[Frame, Result | None], None, None]:
        """Yield every frame of an opened source, with its result if it has one."""
        frames = paced(source, self.frame_rate, allow_slower=self._allow_slower)
        self.reset()
        self._name = source.name
        ahead = 0 if isinstance(source, LiveSource) else READ_AHEAD  # an alarm must not wait for later frames
        try:
            for frame, pending in _delayed(self._started(frames, ahead), ahead):
                if frame.damage:
                    logger.warning(
                        "%s: frame %d is damaged and has no score (%s)", source.name, frame.index, frame.damage
                    )
                result = None
                if frame.after_gap:
                    self._events.close()
                if pending and frame.image is not None:
                    result = self._judge(pending, frame.image, frame.index, frame.time_s)
                yield frame, result
            if self._scored < _JUDGED_AT:
                warn_if_nearly_all(self._name, self._alarms, self._scored)
        finally:
            self._events.close()

    def _started(self, frames: Iterable[Frame], ahead: int) -> Iterator[_Started]:
        """Start to score each frame, with a new history after a gap or a frame that is missing."""
        step = None
        for frame in frames:
            if frame.after_gap or (frame.image is None and not frame.surplus):
                step = None
            if frame.image is None or frame.surplus:
                yield frame, None
            else:
                step = step or self._backend.start(self._raw_thresholds, reads_ahead=ahead > 0)
                yield frame, step(frame.image)

    def _begin(self) -> None:
        self._step = None
        self._events = EventBuilder(*self._event_rule)
        self._name = "pushed frames"
        self._pushed = 0
        self._scored = 0
        self._alarms = 0

    def _judge(self, pending: Pending, image: Image, index: int, time_s: float | None) -> Result:
        answer = pending()
        height, width = image.shape[:2]
        result = Result(index, time_s, answer.score, answer.psnr, self.threshold, (width, height), answer.anomaly_map)
        result.event = self._events.add(result)
        self._scored, self._alarms = self._scored + 1, self._alarms + result.is_anomalous
        if self._scored == _JUDGED_AT:
            warn_if_nearly_all(self._name, self._alarms, self._scored)
        return result


def _delayed(started: Iterable[_Started], ahead: int) -> Iterator[_Started]:
    """Yield frames in order, but only once more than ``ahead`` answers are pending."""
    waiting: deque[_Started] = deque()
    try:
        for each in started:
            waiting.append(each)
            while len(waiting) > _MAX_THINNING * ahead or sum(bool(pending) for _, pending in waiting) > ahead:
                yield waiting.popleft()
    except VideoError:  # a file that is cut short keeps its last good frames
        yield from waiting
        raise
    yield from waiting


def warn_if_nearly_all(name: str, alarms: int, scored: int) -> None:
    """Point out footage that is probably not what the model learnt."""
    if scored >= _FEWEST_JUDGED and alarms >= _NEARLY_ALL * scored:
        logger.warning(
            "%s: nearly every frame alarms (%d of %d). Check that it is the camera, view and frame rate that the "
            "model was trained on",
            name,
            alarms,
            scored,
        )
