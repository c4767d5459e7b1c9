"""What belongs at each place of the picture, and how new the things are that stay there."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from .arrays import Floats
from .incidents import Incidents
from .looks import LOOK_S, Look, log_light, settled, shrunk

GRID = 32
SETTLE_S = 4.5  # the looks of this long are merged, so a thing shows once it has been there for half of it
STAY_S = 4.5  # and it must then be new in every look for this long
_STEP = 1 / 48  # of the textures, as they are stored
_LEAST_DISTANCE = 0.1  # two pictures of one thing differ by this much
_WHOLE_PICTURE = 0.75  # a distance that the other quarter of the places exceed is the light's doing, or the camera's
_SNAPSHOT_S, _SNAPSHOTS = 20.0, 7  # what is in most of these has become the background
_OWN_BACKGROUNDS = 12
_OWN_CHANGE = 0.15  # the distance, at any place, from which a background is worth keeping beside the others
_SAME_LOOK = 3  # grey levels


def texture(look: Look) -> Floats:
    """Describe each place (8, GRID * GRID): its four quarters against their surroundings, and its edges by angle."""
    light = log_light(look)
    halved = shrunk(light, 2 * GRID)
    contrast = halved - cv2.resize(cv2.GaussianBlur(shrunk(halved, GRID), (0, 0), 1), halved.shape)
    quarters = [contrast[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    dx, dy = (cv2.Sobel(light, -1, *order, scale=0.25) for order in ((1, 0), (0, 1)))
    edges = [shrunk(cv2.blur(np.abs(slope), (3, 3)), GRID) for slope in (dx, dy, 0.7 * (dx + dy), 0.7 * (dx - dy))]
    return np.stack(quarters + edges).reshape(8, -1)


def stored(textures: Floats) -> NDArray[np.int8]:
    """Return textures in a quarter of their size."""
    return (textures / _STEP).round().clip(-127, 127).astype(np.int8)


class Memory:
    """Some textures (K, 8, P) of each place."""

    def __init__(self, textures: Floats) -> None:
        self.textures = textures
        self._half_squares = np.square(textures).sum(axis=1) / 2

    def distances(self, seen: Floats) -> Floats:
        """Return each place's distance (GRID, GRID) to the nearest of its textures."""
        nearest = (self._half_squares - np.einsum("kdp,dp->kp", self.textures, seen)).min(axis=0)
        return np.sqrt(np.maximum(0, 2 * nearest + np.square(seen).sum(axis=0))).reshape(GRID, GRID)


@dataclass(frozen=True, eq=False)
class Background:
    """What each place has looked like in normal video.

    Attributes:
        textures: (K, 8, GRID * GRID), as ``stored``.
        usual: (GRID, GRID): the distance to the nearest of them, under which a place stays in most new normal video.
        incidents: Of ``Novelty``, in that video.
    """

    textures: NDArray[np.int8]
    usual: Floats
    incidents: Incidents

    @cached_property
    def memory(self) -> Memory:
        """The textures, ready for use."""
        return Memory(self.textures * np.float32(_STEP))


class Novelty:
    """Follows one video, and tells how far what stays at each place is from anything that belongs there.

    What has lasted a minute or so becomes this video's own background.

    Args:
        memory: What belongs.
        usual: See ``Background``.
        ignored: The cells of a grid of any size that are to raise no alarm.
        every_s: The time between looks.
    """

    def __init__(self, memory: Memory, usual: Floats, ignored: Floats | None = None, every_s: float = LOOK_S) -> None:
        self.memory, self._usual = memory, usual
        self._watched = np.ones((GRID, GRID), bool)
        if ignored is not None:
            self._watched = cv2.resize(ignored[0, 0], (GRID, GRID), interpolation=cv2.INTER_AREA) == 0
        self._looks: deque[Look] = deque(maxlen=math.ceil(SETTLE_S / every_s))
        # Two looks that are not too far apart still tell that something stayed.
        self._maps: deque[Floats] = deque(maxlen=max(math.ceil(STAY_S / every_s), 1 + (every_s < SETTLE_S + STAY_S)))
        self._snapshots: deque[Floats] = deque(maxlen=_SNAPSHOTS)
        self._snapshot_every, self._count = max(1, round(_SNAPSHOT_S / every_s)), 0
        self._own: Memory | None = None
        self._last: tuple[Look, Floats, Floats] | None = None

    def add(self, look: Look) -> Floats | None:
        """Take the next look. Once there are enough, return each place's novelty (GRID, GRID) in dB."""
        self._looks.append(look)
        if 2 * len(self._looks) <= cast("int", self._looks.maxlen):
            return None
        picture = settled(self._looks)
        if self._last is None or cv2.norm(picture, self._last[0], cv2.NORM_INF) > _SAME_LOOK:
            self._last = picture, (seen := texture(picture)), self._novelty_db(seen)
        _, seen, novelty_db = self._last
        self._maps.append(novelty_db)
        if self._count % self._snapshot_every == 0:
            self._remember(seen)
        self._count += 1
        return np.min(self._maps, axis=0) if len(self._maps) == self._maps.maxlen else None

    def interrupt(self) -> None:
        """Forget the last few looks, as when the picture cannot be trusted."""
        self._looks.clear()
        self._maps.clear()

    def _novelty_db(self, seen: Floats) -> Floats:
        distances = self.memory.distances(seen)
        if self._own:
            distances = np.minimum(distances, self._own.distances(seen))
        distances = neighbourhood_means(distances * self._watched) * self._watched
        watched = np.sort(distances[self._watched])
        everywhere = watched[int(_WHOLE_PICTURE * len(watched))] if len(watched) else 0
        return 20 * np.log10(distances / (_LEAST_DISTANCE + self._usual + everywhere) + np.float32(0.1))

    def _remember(self, seen: Floats) -> None:
        self._snapshots.append(seen)
        if 2 * len(self._snapshots) <= _SNAPSHOTS:
            return
        lasting = settled(self._snapshots)  # type: ignore[arg-type]
        if self._own is None or neighbourhood_means(self._own.distances(lasting)).max() > _OWN_CHANGE:  # type: ignore[arg-type]
            earlier = list(self._own.textures[1 - _OWN_BACKGROUNDS :]) if self._own else []
            self._own, self._last = Memory(np.stack([*earlier, lasting])), None


def neighbourhood_means(distances: Floats) -> Floats:
    """Average over neighbouring places, so that a whole object outweighs one shifted edge."""
    return cast("Floats", cv2.GaussianBlur(distances, (5, 5), 1))
