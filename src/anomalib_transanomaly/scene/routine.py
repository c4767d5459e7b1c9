"""What a camera's normal video is like over seconds and hours, which is what events are judged against."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from .arrays import Floats
from .background import SETTLE_S, Background, Memory, Novelty, neighbourhood_means, stored, texture
from .incidents import FALSE_EVENTS_PER_HOUR, Incidents
from .looks import Look, most_different, settled
from .survey import Survey
from .view import FAULT_LOOKS, Impression, View, impression, is_among, outlines

_FEWEST_FOLDS, _MOST_FOLDS, _FOLD_S = 5, 12, 600.0
_SAMPLES, _TEXTURES, _VIEWS = 256, 8, 3  # of each fold
_MAX_TEXTURES, _MAX_VIEWS, _MAX_EXCEPTIONS = 192, 64, 256
_LEAST_NOVELTY_DB = 6.5  # the shadows that come and go with the sun stay under this
_USUAL_DISTANCE = 0.9  # a quantile: a desk or a doorway gets more leeway than a floor
# Half of the false events may be still ones. A fold is judged without its own hours' light, which
# about doubles its incidents.
_STILL_SHARE = 1.0
_MOST_JUDGED = 4096  # looks, for what is usual of the view
_USUAL_SHARE = 0.25  # the usual contrast, sharpness and match are those of the worst such share of looks
_DIM = 0.3  # of the contrast by day: looks with less, as of a dark night, say nothing of the view
_FEWEST_FLICKERS, _LEAST_FLICKER = 5, 0.02


@dataclass(frozen=True, eq=False)
class Routine:
    """What each kind of event is judged against."""

    motion: Incidents
    background: Background
    view: View


def fold_count(seconds: float) -> int:
    """Return into how many stretches of time normal video is cut. Each is judged by what the others teach."""
    return min(_MOST_FOLDS, max(_FEWEST_FOLDS, round(seconds / _FOLD_S)))


def learn_looks(survey: Survey) -> tuple[Background, View]:
    """Learn what belongs in the picture, and what the picture is like."""
    folds = _Folds(survey)
    memories = [Memory(_others(folds.textures, at)) for at in range(len(folds.places))]
    distances = [
        neighbourhood_means(memory.distances(texture(picture)))
        for memory, places in zip(memories, folds.places, strict=True)
        for picture in _settled_sample(survey, places, _SAMPLES // 8)
    ]
    usual = np.quantile(distances, _USUAL_DISTANCE, axis=0).astype(np.float32)
    incidents = _still_incidents(survey, lambda at: memories[folds.of(at)], usual)
    background = Background(stored(np.concatenate(folds.textures)), usual, incidents)

    others = [_others(folds.views, at) for at in range(len(folds.places))]
    sample = range(0, len(survey), math.ceil(len(survey) / _MOST_JUDGED))
    seen = [impression(survey[at], others[folds.of(at)]) for at in sample]
    dim = _DIM * np.quantile([each.contrast for each in seen], 0.9)
    usual = np.quantile([each for each in seen if each.contrast > dim], _USUAL_SHARE, axis=0)
    views, none = np.concatenate(folds.views).astype(np.float16), np.empty((0, len(Impression._fields)), np.float32)
    least_flicker = _least_flicker(survey) if len(survey.flickers) >= _FEWEST_FLICKERS else 0.0
    return background, _with_exceptions(View(views, usual.astype(np.float32), none, least_flicker), survey)


def extend_looks(background: Background, view: View, survey: Survey) -> tuple[Background, View]:
    """Return both, with what more normal video adds."""
    folds = _Folds(survey)
    new = most_different(np.concatenate(folds.textures), 3 * _TEXTURES)
    textures = most_different(np.concatenate([background.memory.textures, new]), _MAX_TEXTURES)
    background = replace(background, textures=stored(textures))
    left = _still_incidents(survey, lambda _: background.memory, background.usual)
    background = replace(background, incidents=background.incidents.accepting(left, FALSE_EVENTS_PER_HOUR))

    views = _different_views(np.concatenate([view.outlines, *folds.views]), _MAX_VIEWS).astype(np.float16)
    view = replace(view, views=views, least_flicker=min(view.least_flicker, _least_flicker(survey)))
    return background, _with_exceptions(view, survey)


class _Folds:
    """A survey's looks in stretches of time, and the textures and views that each stretch teaches."""

    def __init__(self, survey: Survey) -> None:
        count = min(len(survey), fold_count(survey.seconds))
        self.places = [part.tolist() for part in np.array_split(np.arange(len(survey)), count)]
        self.textures, self.views = [], []
        for places in self.places:
            pictures = _settled_sample(survey, places, _SAMPLES)
            self.textures.append(most_different(np.stack([texture(each) for each in pictures]), _TEXTURES))
            self.views.append(_different_views(np.stack([outlines(each) for each in pictures]), _VIEWS))

    def of(self, at: int) -> int:
        return sum(places[0] <= at for places in self.places) - 1


def _others(parts: Sequence[Floats], at: int) -> Floats:
    return np.concatenate([*parts[:at], *parts[at + 1 :]] or parts)


def _different_views(views: Floats, count: int) -> Floats:
    picked = most_different(views[..., None], count)[..., 0]
    return picked / (np.linalg.norm(picked, axis=1, keepdims=True) + 1e-6)


def _settled_sample(survey: Survey, places: Sequence[int], most: int) -> list[Look]:
    """Return pictures without their passers-by, or whoever then stopped where they had passed would belong."""
    length = max(3, math.ceil(SETTLE_S / survey.every_s))
    windows = list(survey.windows(places[:: math.ceil(len(places) / most)], length))
    return [settled(looks) for looks in windows if len(looks) >= 3] or [settled(windows[-1])]


def _still_incidents(survey: Survey, memory_at: Callable[[int], Memory], usual: Floats) -> Incidents:
    series = []
    for recording in filter(lambda each: each.looks, survey.recordings):
        novelty, levels = Novelty(memory_at(recording.looks[0]), usual, every_s=survey.every_s), []
        for at in recording.looks:
            novelty.memory = memory_at(at)
            if (places := novelty.add(survey[at])) is not None:
                levels.append(places.max())
        series.append(np.array(levels, np.float32))
    return replace(
        Incidents.of(series, 1, 1 / survey.every_s, survey.seconds), floor_db=_LEAST_NOVELTY_DB, share=_STILL_SHARE
    )


def _least_flicker(survey: Survey) -> float:
    least = min(survey.flickers, default=1.0)
    return least if least >= _LEAST_FLICKER else 0.0


def _with_exceptions(view: View, survey: Survey) -> View:
    """Note every look of normal video that would have been part of a fault."""
    stride = math.ceil(len(survey) / _MOST_JUDGED)
    needed, exceptions = math.ceil(FAULT_LOOKS / (stride * survey.every_s)), view.exceptions
    for recording in survey.recordings:
        judged = ((survey[at], impression(survey[at], view.outlines)) for at in recording.looks[::stride])
        for is_faulty, spell in groupby(judged, lambda each: view.fault(*each) is not None):
            if is_faulty and len(impressions := [seen for _, seen in spell]) >= needed:
                for seen in impressions:
                    if not is_among(seen, exceptions):
                        exceptions = np.vstack([exceptions, seen], dtype=np.float32)
    return replace(view, exceptions=exceptions[-_MAX_EXCEPTIONS:])
