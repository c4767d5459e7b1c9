"""One stream's state: its history in the model, and its events in progress."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from functools import cache

from anomalib_transanomaly.errors import VideoError
from anomalib_transanomaly.scene import Scene
from anomalib_transanomaly.video import Frame

from .backend import Pending, Step
from .events import Events
from .options import Options
from .quiet import Quiet
from .result import Result

_Started = tuple[Frame, Pending | None]
_MAX_WAITING = 16  # frames, with or without an answer to wait for


class Stream:
    """Scores frames that a clock has marked.

    Args:
        stream_id: What sets its events' ids apart from any other stream's.
        step: Its place in the loaded model.
        scene: What to score against.
        options: The threshold and the rules for events.
    """

    def __init__(self, stream_id: str, step: Step, scene: Scene, options: Options) -> None:
        self._scene = scene
        self._threshold = options.threshold
        self._step = step
        self._events = Events(stream_id, scene, options)
        self._quiet = Quiet() if options.skip_quiet else None
        self._last: Pending | None = None

    def score(self, frame: Frame) -> Result | None:
        """Return the next frame's result, if it has one."""
        return self._finish(*self._start(frame))

    def follow(self, frames: Iterable[Frame]) -> Generator[tuple[Frame, Result | None], None, None]:
        """Yield every frame with its result, and then end the stream."""
        try:
            for frame, pending in self._delayed(map(self._start, frames)):
                yield frame, self._finish(frame, pending)
        finally:
            self.close()

    def close(self) -> None:
        """End the events in progress."""
        self._events.close()

    def _start(self, frame: Frame) -> _Started:
        if frame.ends_history:
            self._step.forget()
            if self._quiet:
                self._quiet.forget()
        if (image := frame.model_input) is None:
            return frame, None
        # The network's history then holds frames just like the skipped ones, so it can go on from there at once.
        if self._quiet and self._quiet.is_quiet(image):
            return frame, self._last
        thresholds = self._scene.thresholds
        if frame.spacing != 1:
            thresholds = thresholds + self._scene.allowance_db(frame.spacing)
        pending = self._step(image, thresholds)
        self._last = pending and cache(pending)
        return frame, self._last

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
        return waiting[0][1] is None or in_the_model > self._step.ahead or len(waiting) > _MAX_WAITING

    def _finish(self, frame: Frame, pending: Pending | None) -> Result | None:
        if frame.after_gap:
            self._events.interrupt()
        if pending is None or frame.image is None:
            return None
        score, psnr, anomaly_map, levels = pending()
        height, width = frame.image.shape[:2]
        result = Result(frame.index, frame.time_s, score, psnr, self._threshold, (width, height), anomaly_map, levels)
        result.events = self._events.add(result, frame.image)
        return result
