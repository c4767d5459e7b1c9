"""One stream's state: its history in the model, and its event in progress."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator

from anomalib_transanomaly.errors import VideoError
from anomalib_transanomaly.scene import Scene
from anomalib_transanomaly.video import Frame

from .backend import READ_AHEAD, Backend, Pending
from .events import EventBuilder
from .options import Options
from .result import Result

logger = logging.getLogger(__name__)

_Started = tuple[Frame, Pending | None]
_MAX_WAITING = 16  # frames, with or without an answer to wait for
_NEARLY_ALL = 0.9
_FEWEST_COUNTED = 20
_COUNTED = 300  # frames: a stream has no end to wait for


class Stream:
    """Scores frames that a clock has marked.

    Args:
        name: The source's.
        backend: The loaded model.
        scene: What to score against.
        options: The threshold and the rules for events.
        reads_ahead: Later frames may be started before a result is given, which keeps the cores busy.
    """

    def __init__(self, name: str, backend: Backend, scene: Scene, options: Options, *, reads_ahead: bool) -> None:
        self._name = name
        self._scene = scene
        self._threshold = options.threshold
        self._ahead = READ_AHEAD if reads_ahead else 0
        self._step = backend.start(scene, reads_ahead=reads_ahead)
        self._events = EventBuilder(options.min_event_frames, options.max_event_gap_s, scene.frame_rate)
        self._scored = self._alarms = 0

    def score(self, frame: Frame) -> Result | None:
        """Return the next frame's result, if it has one."""
        return self._finish(*self._start(frame))

    def follow(self, frames: Iterable[Frame]) -> Generator[tuple[Frame, Result | None], None, None]:
        """Yield every frame with its result, and then end the stream."""
        try:
            for frame, pending in self._delayed(map(self._start, frames)):
                yield frame, self._finish(frame, pending)
            if self._scored < _COUNTED:
                warn_if_nearly_all(self._name, self._alarms, self._scored)
        finally:
            self.close()

    def close(self) -> None:
        """End the event in progress."""
        self._events.close()

    def _start(self, frame: Frame) -> _Started:
        if frame.ends_history:
            self._step.forget()
        if (image := frame.model_input) is None:
            return frame, None
        thresholds = self._scene.thresholds
        if frame.spacing != 1:
            thresholds = thresholds + self._scene.allowance_db(frame.spacing)
        return frame, self._step(image, thresholds)

    def _delayed(self, started: Iterable[_Started]) -> Iterator[_Started]:
        """Yield frames in order, but only once enough later ones have been started."""
        waiting: deque[_Started] = deque()
        try:
            for each in started:
                waiting.append(each)
                while waiting and self._is_overdue(waiting):
                    yield waiting.popleft()
        except VideoError:  # a file that is cut short keeps its last good frames
            yield from waiting
            raise
        yield from waiting

    def _is_overdue(self, waiting: deque[_Started]) -> bool:
        in_the_model = sum(frame.model_input is not None for frame, _ in waiting)
        return waiting[0][1] is None or in_the_model > self._ahead or len(waiting) > _MAX_WAITING

    def _finish(self, frame: Frame, pending: Pending | None) -> Result | None:
        if frame.after_gap:
            self._events.close()
        if pending is None or frame.image is None:
            return None
        score, psnr, anomaly_map = pending()
        height, width = frame.image.shape[:2]
        result = Result(frame.index, frame.time_s, score, psnr, self._threshold, (width, height), anomaly_map)
        result.event = self._events.add(result)
        self._scored, self._alarms = self._scored + 1, self._alarms + result.is_anomalous
        if self._scored == _COUNTED:
            warn_if_nearly_all(self._name, self._alarms, self._scored)
        return result


def warn_if_nearly_all(name: str, alarms: int, scored: int) -> None:
    """Point out footage that is probably not what the model learnt."""
    if scored >= _FEWEST_COUNTED and alarms >= _NEARLY_ALL * scored:
        logger.warning(
            "%s: nearly every frame alarms (%d of %d). Check that it is the camera, view and frame rate that the "
            "model was trained on",
            name,
            alarms,
            scored,
        )
