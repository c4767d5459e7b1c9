"""``still`` events: something that does not belong has stayed."""

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from anomalib_transanomaly.scene import Floats, squash
from anomalib_transanomaly.scene.background import GRID, SETTLE_S, STAY_S, Background, Novelty
from anomalib_transanomaly.scene.looks import LOOK_S, Look

from .result import Event, Result, scaled_box

_HOLD_DB = 6.0  # an event lasts while its place is no further than this under the bar
_GAP_LOOKS = 10  # someone who shifts to the next chair has stayed there again by then
_NEAR = np.ones((5, 5), np.uint8)
_LAG_LOOKS = math.ceil((SETTLE_S / 2 + STAY_S) / LOOK_S)  # from a thing's arrival until it is reported


@dataclass(eq=False)
class _Thing:
    event: Event
    area: np.ndarray  # its places and their surroundings
    evidence: Floats  # at each place, summed over its looks
    age: int = 0
    unseen: int = 0


class StillEvents:
    """Keeps an event for each place at which something new has stayed, until it goes or becomes the background."""

    def __init__(self, background: Background, per_hour: float, ignored: Floats | None) -> None:
        self._novelty = Novelty(background.memory, background.usual, ignored)
        self._bar_db = background.incidents.bar_db(per_hour)
        self._looked: deque[Result] = deque(maxlen=_LAG_LOOKS)
        self._things: list[_Thing] = []

    @property
    def current(self) -> list[Event]:
        """The events in progress."""
        return [thing.event for thing in self._things]

    def add(self, result: Result, look: Look | None) -> None:
        """Take the next look, or None if it cannot be trusted, and the result of its frame."""
        self._looked.append(result)
        for thing in self._things:
            thing.age, thing.unseen = thing.age + 1, thing.unseen + 1
        if look is None:
            self._novelty.interrupt()
        elif (novelty_db := self._novelty.add(look)) is not None and novelty_db.max() > self._bar_db - _HOLD_DB:
            self._follow(result, novelty_db - self._bar_db)
        for thing in self._things:
            thing.event.is_over = thing.unseen > _GAP_LOOKS
        self._things = [thing for thing in self._things if not thing.event.is_over]

    def holds(self, result: Result) -> bool:
        """Tell whether a frame's worst place belongs to one of the events."""
        row, column = (
            at * GRID // len(result.small_map) for at in divmod(result.small_map.argmax(), len(result.small_map))
        )
        return any(thing.area[row, column] for thing in self._things)

    def _follow(self, result: Result, excess_db: Floats) -> None:
        count, regions = cv2.connectedComponents(cv2.dilate((excess_db > -_HOLD_DB).view(np.uint8), _NEAR))
        for area in (regions == number for number in range(1, count)):
            worst_db = excess_db[area].max().item()
            thing = next((thing for thing in self._things if (thing.area & area).any()), None)
            if thing is None and worst_db > 0:  # what arrives together is one incident
                thing = next((thing for thing in self._things if thing.age < _GAP_LOOKS), None) or self._begin(result)
            if thing is None:
                continue
            thing.area, thing.unseen = area | (thing.area & (thing.unseen == 0)), 0
            thing.evidence += area * np.maximum(0, excess_db + _HOLD_DB)
            event = thing.event
            event.extend_to(result)
            event.box = _where_it_stayed(thing.evidence, result.size)
            if squash(worst_db) > event.peak_score:
                event.peak, event.peak_score = result, squash(worst_db)

    def _begin(self, result: Result) -> _Thing:
        event = Event.since(self._looked[0], "still", result, 0.0, (0, 0, *result.size))
        self._things.append(_Thing(event, np.zeros((GRID, GRID), bool), np.zeros((GRID, GRID), np.float32)))
        return self._things[-1]


def _where_it_stayed(evidence: Floats, size: tuple[int, int]) -> tuple[int, int, int, int]:
    _, regions, stats, _ = cv2.connectedComponentsWithStats((evidence > evidence.max() / 4).view(np.uint8))
    return scaled_box(stats[regions.flat[evidence.argmax()]], GRID, size)
