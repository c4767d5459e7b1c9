"""Teaching a trained model more normal video, with no training: only its scene changes."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from anomalib_transanomaly.errors import UsageError, VideoError
from anomalib_transanomaly.scene import Floats, Incidents, Routine, Scene, Survey, unsquash
from anomalib_transanomaly.scene.incidents import FALSE_EVENTS_PER_HOUR, event_frames, sustained
from anomalib_transanomaly.scene.routine import extend_looks, learn_looks
from anomalib_transanomaly.scene.thresholds import representative
from anomalib_transanomaly.settings import ASSUMED_RATE, CELL, CLIP_LENGTH
from anomalib_transanomaly.video import Video, clocked_frames

from .backend import Backend
from .loading import load_backend
from .options import Options
from .result import Result
from .stream import Stream

_HEADROOM_DB = 3.0  # what was normal must stay this far under the bar, since it never recurs exactly
_NEARBY = np.ones((5, 5), np.uint8)  # windows
_OPTIONS = Options(skip_quiet=True)


def recalibrate(model: Path, videos: Sequence[Video], folder: Path) -> Path:
    """Write a copy of the model, into a new folder, for which these videos are normal too. Return its path."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder}: is not empty; the new model needs a folder of its own")
    backend = load_backend(model, _OPTIONS)
    scene, rate = backend.scene, backend.scene.frame_rate or ASSUMED_RATE
    if scene.ignored is None:
        raise UsageError(f"{model}: has format 1, which cannot be calibrated; export its checkpoint again")
    if not len(survey := Survey(videos, rate)):
        raise VideoError(f"{videos[0].name}: holds no frame that can be decoded")
    old = scene.routine
    if old and scene.usual:
        excess_db = max(0, old.motion.bar_db(FALSE_EVENTS_PER_HOUR) - _HEADROOM_DB - scene.thresholds[0])
        scene = replace(scene, usual=_raised_usual(backend, videos, excess_db, event_frames(rate)))

    series = [_raw_scores(backend, scene, video) for video in videos]
    if not (count := sum(scores.shape[1] for scores in series)):
        raise VideoError(f"{videos[0].name}: a score needs {CLIP_LENGTH} consecutive frames, and it has none")
    motion = Incidents.of(
        [sustained(each[0], event_frames(rate)) for each in series if each.size], 1, rate, count / rate
    )
    known = scene.normal_scores.shape[1]
    weights = np.repeat([old.motion.seconds * rate / known if old else 1, 1], [known, count])
    scene = replace(scene, normal_scores=representative(np.hstack([scene.normal_scores, *series]), weights))
    if old:
        motion = old.motion.accepting(motion, FALSE_EVENTS_PER_HOUR)
    looks = extend_looks(old.background, old.view, survey) if old else learn_looks(survey)
    backend.save(scene.with_routine(Routine(motion, *looks)), folder / model.name)
    return folder / model.name


def _results(backend: Backend, scene: Scene, video: Video) -> Iterator[Result]:
    stream = Stream(video.name, backend.start(scene, levels=True), replace(scene, packed_routine=b""), _OPTIONS)
    frames = stream.follow(clocked_frames(video, scene.frame_rate, allow_slower=True))
    progress = tqdm(frames, video.name[-40:], video.estimated_length, unit=" frames", leave=False, disable=None)
    return (result for _, result in progress if result)


def _raw_scores(backend: Backend, scene: Scene, video: Video) -> Floats:
    scores = [(result.score, result.small_map.max()) for result in _results(backend, scene, video)]
    return (unsquash(np.reshape(scores, (-1, 2))) + scene.thresholds).T.astype(np.float32)


def _raised_usual(backend: Backend, videos: Sequence[Video], excess_db: float, count: int) -> dict[str, Floats]:
    """Raise the usual levels only where, and in the directions in which, these videos come near to an event."""
    scene = backend.scene
    raised = {cue: usual.copy() for cue, usual in scene.usual.items() if usual.shape[-1] > 1}
    for video in videos:
        is_high: deque[bool] = deque(maxlen=2 * count)
        waiting: deque[Result] = deque(maxlen=2 * count)
        for result in _results(backend, scene, video):
            is_high.append(unsquash(result.score) > excess_db)
            if is_high[-1]:
                waiting.append(result)
            elif not any(is_high):
                waiting.clear()
            while sum(is_high) >= count and waiting:
                high = waiting.pop()
                for cue, usual in raised.items():
                    np.maximum(usual, _needed_usual(high, cue, scene.usual[cue], excess_db), out=usual)
    return scene.usual | raised


def _needed_usual(result: Result, cue: str, usual: Floats, excess_db: float) -> Floats:
    """Return the usual levels that would bring a frame's map down to ``excess_db`` over the threshold."""
    windows = usual.shape[-1]
    first = (len(result.small_map) - CELL * windows + CELL) // 2
    over_db = unsquash(result.small_map[first::CELL, first::CELL][:windows, :windows]) - excess_db
    level = result.levels[cue]
    allowed_ratio = (level / usual).max(axis=1, keepdims=True) / 10 ** (over_db / 20) + 1e-6
    needed = np.where(over_db > 0, level / allowed_ratio, 0).astype(np.float32)
    return np.stack([cv2.dilate(channel, _NEARBY) for channel in needed[0]], dtype=np.float32)[None]
