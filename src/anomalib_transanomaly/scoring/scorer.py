"""The torch model with its post-processor: what is calibrated, exported and deployed."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from anomalib.data import InferenceBatch
from torch import Tensor, nn

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.networks import State
from anomalib_transanomaly.scene import THRESHOLDS, Scene, usual_input
from anomalib_transanomaly.settings import CELL, CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.torch_model import TransAnomalyModel, check_clips, signed, windows

from .post_processor import CalibratedPostProcessor, Scores
from .stages import Values, clip_values, encoding_stages, run_stages, scoring_stages

RESULTS = (*Scores._fields, "prediction")


class History(deque[State]):
    """The states of a stream's last four frames, oldest first."""

    def __init__(self, states: Sequence[State] = (), maxlen: int = CONTEXT) -> None:
        super().__init__(states, maxlen)

    def holds(self, frames: Tensor) -> bool:
        """Tell whether these are the states of resized frames (4, C, H, W)."""
        return len(self) == CONTEXT and torch.equal(torch.cat([state["frame"] for state in self]), signed(frames))


def preceding(frames: Tensor, history: Sequence[State] = ()) -> Tensor:
    """Return the frame before each of some consecutive frames. A stream's first frame stands in for its own."""
    return torch.cat([history[-1]["frame"] if history else frames[:1], frames[:-1]])


def as_inference_batch(values: Values) -> InferenceBatch:
    """Put scores into anomalib's terms."""
    score, anomaly_map = values["score"], values["anomaly_map"]
    return InferenceBatch(score, score > 0.5, anomaly_map, anomaly_map > 0.5)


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
            return as_inference_batch(self.score_clips(frames))
        if not torch.jit.is_tracing() and len(frames) < CLIP_LENGTH:
            raise UsageError(f"A score needs {CLIP_LENGTH} consecutive frames (N, 3, H, W), not {tuple(frames.shape)}")
        return self.outputs(self.score(windows(self.encode(self.model.resize(frames)), CLIP_LENGTH)))

    def outputs(self, values: Values) -> InferenceBatch:
        """Return an export's outputs. A graph that was given too few frames fails here, or it would return nothing."""
        return as_inference_batch(values | {"score": self.needs_5_consecutive_frames(values["score"])})

    @property
    def scene(self) -> Scene:
        """What calibration has learnt, with nothing ignored."""
        cells = self.model.resize.size // CELL
        return self.post_processor.scene(self.model.known_frame_rate, np.zeros((1, 1, cells, cells), np.float32))

    @property
    def is_calibrated(self) -> bool:
        """Whether the thresholds belong to these weights."""
        return bool(self.post_processor.calibrated_at == self.model.trained_steps)

    def encode(self, frames: Tensor, history: Sequence[State] = ()) -> State:
        """Return the state of consecutive resized frames that follow ``history``."""
        frames = signed(frames)
        stages = encoding_stages(self.model.generator, self.post_processor)
        state = run_stages(stages, {"frame": frames, "previous": preceding(frames, history)})
        del state["previous"]
        return state

    def score(self, clip: Sequence[State], scene: Values | None = None) -> Values:
        """Return every value of scoring, given five frames' states and any inputs of another ``scene``."""
        own = {usual_input(cue.name): cue.usual for cue in self.post_processor.all_cues()}
        own[THRESHOLDS] = self.post_processor.thresholds
        stages = scoring_stages(self.model.generator, self.post_processor)
        return run_stages(stages, clip_values(clip) | own | (scene or {}))

    def advance(self, frames: Tensor, history: History, scene: Values | None = None) -> Values | None:
        """Score a stream's next resized frames, as far as they have four before them, and update its history."""
        known, new = list(history), self.encode(frames, history)
        history.extend({name: part[at : at + 1] for name, part in new.items()} for at in range(len(frames))[-CONTEXT:])
        if len(known) + len(frames) < CLIP_LENGTH:
            return None
        if len(frames) == 1:
            return self.score([*known, new], scene)
        run = {name: torch.cat([state[name] for state in (*known, new)]) for name in new} if known else new
        return self.score(windows(run, CLIP_LENGTH), scene)

    def score_clips(self, clips: Tensor, history: History | None = None, spacing: Tensor | None = None) -> Values:
        """Return the ``RESULTS`` of each clip's last frame. Frames shared between clips are encoded once.

        Args:
            clips: (B, 5, 3, H, W).
            history: That of the batch before.
            spacing: (B,): the time that each clip spans, over the time that the model learnt.
        """
        check_clips(clips)
        history = History() if history is None else history
        allowance = self._allowance_db(spacing, len(clips))
        starts = [0]
        if clips.stride(0) != clips.stride(1):  # otherwise they are views of one run
            starts += [at for at in range(1, len(clips)) if not torch.equal(clips[at - 1, 1:], clips[at, :-1])]
        runs = []
        for start, stop in pairwise([*starts, len(clips)]):
            frames = self.model.resize(torch.cat([clips[start, :-1], clips[start:stop, -1]]))
            if history.holds(frames[:CONTEXT]):
                frames = frames[CONTEXT:]
            else:
                history.clear()
            thresholds = self.post_processor.thresholds[:, None] + allowance[start:stop]
            values = self.advance(frames, history, {THRESHOLDS: thresholds}) or {}
            runs.append({name: values[name] for name in RESULTS})
        results = {name: torch.cat([run[name] for run in runs]) for name in RESULTS}
        return results | {"raw_score": results["raw_score"] - allowance}

    def _allowance_db(self, spacing: Tensor | None, count: int) -> Tensor:
        if spacing is None:
            return self.post_processor.thresholds.new_zeros(count)
        return spacing.new_tensor(self.post_processor.scene().allowance_db(spacing.tolist()))
