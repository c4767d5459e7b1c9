"""Learning the scene from normal video: each cue's usual level, the thresholds, and the effect of the frame rate."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.networks import full_precision
from anomalib_transanomaly.scene import UsualLevel, is_rough
from anomalib_transanomaly.scoring.post_processor import CalibratedPostProcessor
from anomalib_transanomaly.scoring.scorer import History, Scorer
from anomalib_transanomaly.scoring.stages import Values, level_name
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT

logger = logging.getLogger(__name__)

_SCENE_FRAMES = 2500  # about this many training frames tell what is usual in a scene
_SCENE_RUN = 20
_HALF_RATE_SCORES = 128
_HIGH_SHARE = 0.2  # of normal scores: those that come near the threshold

RawScores = Callable[[Tensor], Iterable[np.ndarray]]
"""Given consecutive resized frames, it yields their raw scores and raw peaks, (2, B) at a time."""


def calibrate(scorer: Scorer, footage: NormalFootage, max_batches: int | None = None) -> None:
    """Calibrate in fp32, with at most ``max_batches`` batches for each thing that is learnt."""
    post_processor, device = scorer.post_processor, scorer.model.trained_steps.device

    def scored(run: Tensor) -> Iterator[Values]:
        history, frames = History(), run.to(device)
        for chunk in (frames[:CONTEXT], *frames[CONTEXT:].split(footage.spec.eval_batch_size)):
            if len(chunk) and (values := scorer.advance(chunk, history)):
                yield values

    def raw_scores(run: Tensor) -> Iterator[np.ndarray]:
        return (torch.stack([values["raw_score"], values["raw_peak"]]).cpu().numpy() for values in scored(run))

    with torch.inference_mode(False), torch.no_grad(), full_precision(device):
        training = (values for run in _scene_runs(footage) for values in scored(run))
        _learn_usual_levels(post_processor, islice(training, max_batches))
        set_thresholds(post_processor, raw_scores, footage, max_batches)
        post_processor.calibrated_at = scorer.model.trained_steps.clone()
    if is_rough(count := post_processor.normal_scores.shape[1], post_processor.false_alarm_rate):
        logger.warning(
            "The threshold is rough: its tail is estimated from only %d held-out frames. More normal video "
            "would make it firmer.",
            count,
        )


def set_thresholds(
    post_processor: CalibratedPostProcessor,
    raw_scores: RawScores,
    footage: NormalFootage,
    max_batches: int | None = None,
) -> None:
    """Score the held-out video, at its own rate and at half of it, and calibrate the post-processor on that."""
    scores: list[np.ndarray] = []
    spacings: list[float] = []
    at_both_rates = np.empty((2, 0))
    for run in tqdm(footage.held_out_runs(), "Calibrating", unit=" runs", leave=False, delay=2):
        batches_left = max_batches and max_batches - len(scores)
        if batches_left == 0:
            break
        scores += (batches := list(islice(raw_scores(run.frames), batches_left)))
        full_rate = np.concatenate(batches, axis=1)[0]
        spacings += run.spacings[: len(full_rate)].tolist()
        if at_both_rates.shape[1] < _HALF_RATE_SCORES and len(full_rate) > CONTEXT:
            half_rate = np.concatenate(list(raw_scores(run.frames[: CONTEXT + len(full_rate) : 2])), axis=1)[0]
            at_both_rates = np.hstack([at_both_rates, [full_rate[CONTEXT::2], half_rate]])
    if not scores:
        raise footage.too_short()
    if not np.isfinite(normal_scores := np.concatenate(scores, axis=1)).all():
        raise UsageError("The weights give scores that are not finite; train with a lower --model.learning_rate")
    if count := math.ceil(at_both_rates.shape[1] * _HIGH_SHARE):
        high, high_at_half_rate = np.sort(at_both_rates)[:, -count:].mean(axis=1)
        post_processor.db_per_doubling = post_processor.thresholds.new_tensor(max(0, high_at_half_rate - high))
    post_processor.calibrate(torch.from_numpy(normal_scores - post_processor.scene().allowance_db(spacings)))


def _learn_usual_levels(post_processor: CalibratedPostProcessor, batches: Iterable[Values]) -> None:
    if not (amounts := {cue: UsualLevel() for cue in post_processor.all_cues() if cue.least_usual}):
        return
    measured = set()
    for values in batches:
        for cue, usual in amounts.items():
            if (level := values.get(level_name(cue.name))) is not None:
                usual.add(level.cpu().numpy())
                measured.add(cue)
    for cue in measured:
        cue.usual = cue.usual.new_tensor(amounts[cue].result(cue.least_usual or 0))


def _scene_runs(footage: NormalFootage) -> Iterator[Tensor]:
    """Yield short runs spread evenly over the training frames."""
    every = math.ceil(sum(segment.estimated_length for segment in footage.segments) / _SCENE_FRAMES)
    runs = (short for run in footage.training_runs() for short in run.split(_SCENE_RUN))
    found = False
    for run in islice((run for run in runs if len(run) >= CLIP_LENGTH), 0, None, every):
        found = True
        yield run
    if not found:
        raise footage.too_short()
