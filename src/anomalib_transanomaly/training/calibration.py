"""Learning the scene from normal video: usual levels, thresholds, the bar for events and the effect of the rate."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from anomalib_transanomaly.data.normal import NormalFootage, NormalRun
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.networks import full_precision
from anomalib_transanomaly.scene import PROPORTIONAL_DB, Floats, Incidents, Routine, Scene, is_rough
from anomalib_transanomaly.scene.incidents import (
    FALSE_EVENTS_PER_HOUR,
    event_frames,
    odd_frames,
    seconds_needed,
    sustained,
)
from anomalib_transanomaly.scene.routine import fold_count
from anomalib_transanomaly.scene.thresholds import representative
from anomalib_transanomaly.scoring.motion import MotionPostProcessor
from anomalib_transanomaly.scoring.scorer import History, Scorer
from anomalib_transanomaly.scoring.stages import Values
from anomalib_transanomaly.settings import CONTEXT

from .cross_validation import CueLevels

logger = logging.getLogger(__name__)

_HALF_RATE_SCORES = 128
_HIGH_SHARE = 0.2  # of normal scores: those that come near the threshold
_LEAST_ACTIVE_S = 30
_LEAST_BAR_DB = 4.0  # over the usual levels. Where nothing moved, scores are so low that a cloud would top them all.

RawScores = Callable[[Tensor], Iterable[np.ndarray]]
"""Given consecutive resized frames, it yields their raw scores and raw peaks, (2, B) at a time."""
_Scored = list[tuple[NormalRun, Floats]]  # each run with its raw scores and raw peaks, (2, N)


def calibrate(scorer: Scorer, footage: NormalFootage, max_batches: int | None = None) -> None:
    """Calibrate in fp32, with at most ``max_batches`` batches for each thing that is learnt."""
    post_processor, device = scorer.post_processor, scorer.model.trained_steps.device
    raw_scores = torch_raw_scores(scorer, footage)
    with torch.inference_mode(False), torch.no_grad(), full_precision(device):
        scored = None
        if isinstance(post_processor, MotionPostProcessor):
            scored = _learn_usual_levels(scorer, post_processor, footage, max_batches)
        if scored is None:
            scored = _score_runs(raw_scores, footage.held_out_runs(), max_batches)
        if not scored:
            raise footage.too_short()
        if not all(np.isfinite(scores).all() for _, scores in scored):
            raise UsageError("The weights give scores that are not finite; train with a lower --model.learning_rate")
        scene = replace(post_processor.scene(), db_per_doubling=_db_per_doubling(raw_scores, footage, max_batches))
        post_processor.adopt(_with_normal_scores(scene, scored, footage))
        post_processor.calibrated_at = scorer.model.trained_steps.clone()
    _say_what_is_lacking(footage, sum(scores.shape[1] for _, scores in scored), post_processor.false_alarm_rate)


def torch_raw_scores(scorer: Scorer, footage: NormalFootage) -> RawScores:
    """Return the scorer's own raw scores."""
    return lambda frames: (
        torch.stack([values["raw_score"], values["raw_peak"]]).numpy(force=True)
        for values in _batches(scorer, frames, footage)
    )


def follow_compression(scorer: Scorer, compressed: RawScores, footage: NormalFootage) -> None:
    """Move the thresholds by what compression adds to high normal scores, so that the false-alarm rate holds."""
    with torch.no_grad():
        before, after = (
            _high(np.hstack([scores for _, scores in _score_runs(each, footage.held_out_runs())]))
            for each in (torch_raw_scores(scorer, footage), compressed)
        )
    scene, shift = scorer.post_processor.scene(), after - before
    scene = replace(scene, normal_scores=scene.normal_scores + shift[:, None])
    if routine := scene.routine:
        motion = replace(routine.motion, peaks_db=routine.motion.peaks_db + shift[0])
        scene = scene.with_routine(replace(routine, motion=motion))
    scorer.post_processor.adopt(scene)


def _batches(scorer: Scorer, frames: Tensor, footage: NormalFootage) -> Iterator[Values]:
    history, frames = History(), frames.to(scorer.model.trained_steps.device)
    for chunk in (frames[:CONTEXT], *frames[CONTEXT:].split(footage.spec.eval_batch_size)):
        if len(chunk) and (values := scorer.advance(chunk, history)):
            yield values


def _progress(runs: Iterable[NormalRun]) -> Iterable[NormalRun]:
    return tqdm(runs, "Calibrating", unit=" runs", leave=False, delay=2, disable=None)


def _score_runs(raw_scores: RawScores, runs: Iterable[NormalRun], max_batches: int | None = None) -> _Scored:
    scored, left = [], max_batches
    for run in _progress(runs):
        if left == 0:
            break
        scored.append((run, np.hstack(batches := list(islice(raw_scores(run.frames), left)))))
        left = left and left - len(batches)
    return scored


def _learn_usual_levels(
    scorer: Scorer, post_processor: MotionPostProcessor, footage: NormalFootage, max_batches: int | None
) -> _Scored | None:
    """Set the cues' usual levels. If scores rest on the cues alone, return those of all the video, as if it were new.

    Usual levels fit the video that taught them far more closely than so small a network does.
    """
    runs: list[NormalRun] = []

    def batches() -> Iterator[Values]:
        for run in _progress(footage.whole_runs()):
            runs.append(run)
            yield from _batches(scorer, run.frames, footage)

    levels = CueLevels(post_processor, islice(batches(), max_batches))
    if not levels.count:
        raise footage.too_short()
    starts = np.cumsum([len(run.spacings) for run in runs[:-1]], dtype=int)
    folds, is_odd = fold_count(footage.survey.seconds), np.zeros(levels.count, bool)
    usual, by_fold = levels.learn(folds, is_odd)
    scores = levels.raw_scores(by_fold)
    if footage.survey.active_s >= _LEAST_ACTIVE_S:  # or the odd seconds may be all the activity that there is
        is_odd = np.concatenate(odd_frames(np.split(scores, starts), footage.rate))
    if is_odd.any():
        _name_odd_frames(runs, np.split(is_odd, starts))
        usual, by_fold = levels.learn(folds, is_odd)
        scores = levels.raw_scores(by_fold)
        scores[is_odd] = np.median(scores)
    for cue, level in usual.items():
        cue.usual = cue.usual.new_tensor(level)
    if not post_processor.rests_on_cues:
        return None
    return [(run, np.stack([each, each])) for run, each in zip(runs, np.split(scores, starts), strict=True)]


def _name_odd_frames(runs: Sequence[NormalRun], is_odd: Sequence[np.ndarray]) -> None:
    for run, odd in zip(runs, is_odd, strict=True):
        if len(numbers := run.numbers[: len(odd)][odd]):
            logger.warning(
                "%s: frames %d to %d are unlike all other normal video, so they do not count as usual. If they are, "
                "give them to `transanomaly calibrate`.",
                *(run.video_name, numbers[0], numbers[-1]),
            )


def _high(scores: np.ndarray) -> np.ndarray:
    return np.sort(scores)[:, -math.ceil(scores.shape[1] * _HIGH_SHARE) :].mean(axis=1)


def _db_per_doubling(raw_scores: RawScores, footage: NormalFootage, max_batches: int | None) -> float:
    """Score some held-out video at its own rate and at half of it."""
    at_both_rates = np.empty((2, 0))
    runs = sorted(footage.held_out_runs(), key=lambda run: run.weight)  # the busiest first
    for run in islice((run for run in runs if len(run.spacings) > CONTEXT), max_batches):
        full_rate, half_rate = (np.hstack(list(raw_scores(run.frames[::step])))[0] for step in (1, 2))
        at_both_rates = np.hstack([at_both_rates, [full_rate[CONTEXT::2], half_rate]])
        if at_both_rates.shape[1] >= _HALF_RATE_SCORES:
            break
    return max(0.0, np.diff(_high(at_both_rates)).item()) if at_both_rates.size else PROPORTIONAL_DB


def _with_normal_scores(scene: Scene, scored: _Scored, footage: NormalFootage) -> Scene:
    series = [scores - scene.allowance_db(run.spacings[: scores.shape[1]]) for run, scores in scored]
    weights, lengths = [run.weight for run, _ in scored], [scores.shape[1] for scores in series]
    levels = [sustained(scores[0], event_frames(footage.rate)) for scores in series]
    motion = Incidents.of(levels, weights, footage.rate, np.dot(weights, lengths).item() / footage.rate)
    if scene.usual and footage.survey.active_s < _LEAST_ACTIVE_S:
        motion = replace(motion, floor_db=_LEAST_BAR_DB)
    normal_scores = representative(np.hstack(series), np.repeat(weights, lengths))
    return replace(scene, normal_scores=normal_scores).with_routine(Routine(motion, *footage.looks))


def _say_what_is_lacking(footage: NormalFootage, scores: int, false_alarm_rate: float) -> None:
    survey = footage.survey
    if survey.active_s < _LEAST_ACTIVE_S:
        logger.warning(
            "The normal video has too little activity: something moves in about %.0f of its %.0f seconds. Unless "
            "nothing should ever move here, add video of what normally does, or that will raise events too.",
            *(survey.active_s, survey.seconds),
        )
    if survey.seconds < (needed_s := seconds_needed(FALSE_EVENTS_PER_HOUR)):
        logger.warning(
            "%.1f minutes of normal video are too few to measure %g false events an hour, so the bar for events is "
            "set above all of it, and subtle anomalies may raise none. %.0f hours would measure the bar, and a whole "
            "day would also teach every light.",
            *(survey.seconds / 60, FALSE_EVENTS_PER_HOUR, needed_s / 3600),
        )
    if is_rough(scores, false_alarm_rate):
        logger.warning(
            "The threshold is rough: its tail is estimated from only %d frames. More video would make it firmer.",
            scores,
        )
