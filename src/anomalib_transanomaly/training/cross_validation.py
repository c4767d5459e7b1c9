"""Scoring all normal video as if it were new: each stretch of time by the usual levels that the others teach."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from anomalib_transanomaly.data.cache import FrameCache, FrameRun
from anomalib_transanomaly.scene import Floats, UsualLevel, level_name, usual_input
from anomalib_transanomaly.scoring.cues import Cue, DisturbanceCue
from anomalib_transanomaly.scoring.cues.disturbance import calmness
from anomalib_transanomaly.scoring.motion import MotionPostProcessor
from anomalib_transanomaly.scoring.stages import Values, relative_levels

_Usual = dict[Cue, Floats]


@dataclass(frozen=True)
class _Batch:
    frames: slice
    levels: dict[str, FrameRun]


class CueLevels:
    """Every cue's maps for normal frames, in order of time. They lie on disk, so that the network runs only once."""

    def __init__(self, post_processor: MotionPostProcessor, batches: Iterable[Values]) -> None:
        self._post_processor, self._cache, self._batches, self.count = post_processor, FrameCache(), [], 0
        self._amounts: list[Cue] = []
        for values in batches:
            cues = [cue for cue in post_processor.all_cues() if level_name(cue.name) in values]
            levels = {name: self._cache.add(values[name].cpu().half()) for name in (level_name(c.name) for c in cues)}
            self._batches.append(_Batch(slice(self.count, self.count + len(values["score"])), levels))
            self._amounts, self.count = [cue for cue in cues if cue.least_usual], self._batches[-1].frames.stop

    def learn(self, folds: int, is_odd: np.ndarray) -> tuple[_Usual, list[_Usual]]:
        """Return the usual levels of all the video, and for each fold those of the others. Odd frames do not count."""
        counts = ~is_odd & self._is_calm()
        sums = [
            {cue: UsualLevel(cue.emphasis, cue.spread, cue.far_weight) for cue in self._amounts} for _ in range(folds)
        ]
        for fold, batch in self._in_folds(folds):
            for cue, usual in sums[fold].items():
                usual.add(self._read(batch, level_name(cue.name)).numpy()[counts[batch.frames]])

        def without(left_out: int | None) -> _Usual:
            kept = [each for at, each in enumerate(sums) if at != left_out and each[self._amounts[0]].sums.ndim] or sums
            merged = {
                cue: replace(kept[0][cue], sums=sum((each[cue].sums for each in kept), np.zeros(())))
                for cue in self._amounts
            }
            return {cue: cue.adjust_usual(usual.result(cue.least_usual or 0)) for cue, usual in merged.items()}

        return without(None), [without(fold) for fold in range(folds)]

    def raw_scores(self, usual_by_fold: list[_Usual]) -> Floats:
        """Return every frame's raw score, given each fold's usual levels."""
        scores = []
        for fold, batch in self._in_folds(len(usual_by_fold)):
            values = {name: self._read(batch, name) for name in batch.levels}
            values |= {usual_input(cue.name): torch.from_numpy(each) for cue, each in usual_by_fold[fold].items()}
            scores.append(self._post_processor.fuse(relative_levels(self._post_processor, values)).amax(dim=(1, 2, 3)))
        return torch.cat(scores).numpy()

    def _is_calm(self) -> np.ndarray:
        """Tell the frames in which no jump of the light or the camera upsets every place at once."""
        if not any(isinstance(cue, DisturbanceCue) for cue in self._amounts):
            return np.ones(self.count, bool)
        levels = torch.cat([self._read(batch, level_name(DisturbanceCue.name)) for batch in self._batches]).flatten()
        return (calmness(levels / levels.mean().clamp(min=DisturbanceCue.least_usual)) > 0).numpy()

    def _in_folds(self, folds: int) -> Iterator[tuple[int, _Batch]]:
        return ((batch.frames.start * folds // self.count, batch) for batch in self._batches)

    def _read(self, batch: _Batch, name: str) -> torch.Tensor:
        return self._cache.read(batch.levels[name]).float()
