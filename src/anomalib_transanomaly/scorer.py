"""The torch model with its post-processor: what is calibrated, exported and deployed."""

import logging
import math
from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from anomalib.data import InferenceBatch
from torch import Tensor, nn
from tqdm import tqdm

from .calibration import is_rough
from .data.normal import NormalFootage
from .errors import UsageError
from .formats import ModelInfo
from .post_processor import CalibratedPostProcessor, Scores
from .presets import CLIP_LENGTH, CONTEXT
from .torch_model import Comparison, History, TransAnomalyModel

logger = logging.getLogger(__name__)

_SCENE_FRAMES = 2500  # about this many training frames tell what is usual in a scene
_SCENE_RUN = 20


def as_inference_batch(scores: Scores) -> InferenceBatch:
    """Put scores into anomalib's terms."""
    return InferenceBatch(scores.score, scores.score > 0.5, scores.anomaly_map, scores.anomaly_map > 0.5)


class _NotEmpty(nn.Module):
    """Passes values on, but fails on none. OpenVINO would optimise a plain reshape away."""

    def forward(self, values: Tensor) -> Tensor:
        return values + 0 * values[:1].reshape(1, 1).sum()


class Scorer(nn.Module):
    """Scores N consecutive frames (N, 3, H, W) of any size into N - 4 results, or clips (B, 5, 3, H, W) into B."""

    def __init__(self, model: TransAnomalyModel, post_processor: CalibratedPostProcessor) -> None:
        super().__init__()
        self.model = model
        self.post_processor = post_processor
        self.needs_5_consecutive_frames = _NotEmpty()  # a graph's only error message is the name of the node that fails

    def forward(self, frames: Tensor) -> InferenceBatch:
        """Score uint8 frames, or floats in [0, 1]."""
        if frames.ndim == 5:
            return as_inference_batch(self.post_processor(self.model.compare_clips(frames)))
        if not torch.jit.is_tracing() and len(frames) < CLIP_LENGTH:
            raise UsageError(f"A score needs {CLIP_LENGTH} consecutive frames (N, 3, H, W), not {tuple(frames.shape)}")
        encoding = self.model.encode_run(self.model.resize(frames))
        return self.outputs(self.post_processor(self.model.compare_run(encoding)))

    def outputs(self, scores: Scores) -> InferenceBatch:
        """Return an export's outputs. A graph that was given too few frames fails here, or it would return nothing."""
        return as_inference_batch(scores._replace(score=self.needs_5_consecutive_frames(scores.score)))

    @property
    def info(self) -> ModelInfo:
        """What a detector needs to know."""
        return ModelInfo(
            frame_rate=self.model.known_frame_rate,
            false_alarm_rate=self.post_processor.false_alarm_rate,
            normal_scores=self.post_processor.normal_scores.tolist(),
        )

    @property
    def is_calibrated(self) -> bool:
        """Whether the thresholds belong to these weights."""
        return bool(self.post_processor.calibrated_at == self.model.trained_steps)

    def calibrate(self, footage: NormalFootage, max_batches: int | None = None) -> None:
        """Calibrate in fp32, on at most ``max_batches`` batches of held-out video."""
        post_processor, size = self.post_processor, footage.reading.eval_batch_size
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            post_processor.learn_scene(islice(self._compare(_scene_runs(footage), size), max_batches))
            held_out = islice(self._compare(footage.held_out_stretches(), size), max_batches)
            progress = tqdm(held_out, "Calibrating", unit=" batches", leave=False, delay=2)
            if not (raw := [post_processor.raw(comparison) for comparison in progress]):
                raise footage.too_short()
            scores = torch.cat(raw, dim=1)
            if not scores.isfinite().all():
                raise UsageError(
                    "The weights give scores that are not finite; train with a lower --model.learning_rate"
                )
            post_processor.calibrate(scores)
            post_processor.calibrated_at = self.model.trained_steps.clone()
        if is_rough(scores.shape[1], post_processor.false_alarm_rate):
            logger.warning(
                "The threshold is rough: its tail is estimated from only %d held-out frames. More normal video "
                "would make it firmer.",
                scores.shape[1],
            )

    @property
    def _device(self) -> torch.device:
        return self.model.trained_steps.device

    def _compare(self, runs: Iterable[Tensor], batch_size: int) -> Iterator[Comparison]:
        for run in runs:
            history = History()
            frames = run.to(self._device)
            for chunk in (frames[:CONTEXT], *frames[CONTEXT:].split(batch_size)):
                if comparison := self.model.advance(chunk, history):
                    yield comparison


def _scene_runs(footage: NormalFootage) -> Iterator[Tensor]:
    """Yield short runs spread evenly over the training frames."""
    every = math.ceil(sum(segment.estimated_length for segment in footage.segments) / _SCENE_FRAMES)
    runs = (run for stretch in footage.training_stretches() for run in stretch.split(_SCENE_RUN))
    found = False
    for run in islice((run for run in runs if len(run) >= CLIP_LENGTH), 0, None, every):
        found = True
        yield run
    if not found:
        raise footage.too_short()
