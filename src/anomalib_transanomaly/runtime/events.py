"""From one stream's results and pictures to the intervals that a person would call one event."""

import hashlib
from itertools import count

from anomalib_transanomaly.scene import Scene
from anomalib_transanomaly.scene.looks import LOOK_S, look_at
from anomalib_transanomaly.settings import ASSUMED_RATE
from anomalib_transanomaly.video import Image

from .camera_events import CameraEvents
from .motion_events import MotionEvents
from .options import Options
from .result import Event, Result
from .still_events import StillEvents


class Events:
    """Keeps one stream's events of every kind.

    Args:
        stream_id: What sets its events' ids apart from any other stream's.
        scene: What to judge against.
        options: The rules.
    """

    def __init__(self, stream_id: str, scene: Scene, options: Options) -> None:
        rate, routine = scene.frame_rate or ASSUMED_RATE, scene.routine
        margin_db = routine.motion.bar_db(options.false_events_per_hour) - scene.thresholds[0] if routine else 0
        self._motion = MotionEvents(options.min_event_frames, options.max_event_gap_s, rate, max(0, margin_db))
        self._camera = routine and CameraEvents(routine.view)
        self._still = routine and StillEvents(routine.background, options.false_events_per_hour, scene.ignored)
        self._ids = (hashlib.sha256(ascii((stream_id, number)).encode()).hexdigest()[:16] for number in count())
        self._interval_s = self._until_look_s = 1 / rate
        self._last_s: float | None = None
        self._open: tuple[Event, ...] = ()

    def add(self, result: Result, image: Image) -> tuple[Event, ...]:
        """Take the next scored frame and return the events in progress, the oldest first."""
        camera, still = self._camera, self._still
        if camera and still and self._is_time_to_look(result.time_s):
            camera.add(result, look := look_at(image))
            still.add(result, None if camera.is_suspect else look)
        if camera and camera.current:
            camera.current.extend_to(result)
            self._motion.close()
        else:
            # What a broken picture shows is no motion, and nor is what a thing that stays does at its place.
            self._motion.add(result, lambda: bool(camera and camera.is_suspect) or bool(still and still.holds(result)))
        current = [*(still.current if still else ()), camera and camera.current, self._motion.current]
        new = [event for event in current if event and event not in self._open]
        for event in new:
            event.id = next(self._ids)
        self._open = (*(event for event in self._open if not event.is_over), *new)
        return self._open

    def interrupt(self) -> None:
        """Note a gap. It ends a motion event, while what stood there before may well still stand there."""
        self._motion.close()

    def close(self) -> None:
        """End every event in progress."""
        for event in self._open:
            event.is_over = True

    def _is_time_to_look(self, time_s: float | None) -> bool:
        elapsed_s = self._interval_s if time_s is None or self._last_s is None else time_s - self._last_s
        self._last_s = time_s
        self._until_look_s -= elapsed_s if elapsed_s > 0 else self._interval_s  # stamps can stall
        if self._until_look_s > self._interval_s / 2:
            return False
        self._until_look_s = max(self._until_look_s, -self._interval_s) + LOOK_S
        return True
