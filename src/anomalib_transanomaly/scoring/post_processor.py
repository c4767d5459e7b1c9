"""From a frame's comparison to its calibrated score."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from anomalib_transanomaly.scene import PROPORTIONAL_DB, Floats, Scene, squash
from anomalib_transanomaly.settings import CELL, CUSTOM_SCORING
from anomalib_transanomaly.torch_model import decibels, psnr

from .comparison import Comparison
from .cues import Cue
from .cues.error import local_error
from .filters import Mean, Upsample, filtered
from .parts import Part

_IGNORED_DB = 1000.0


class Scores(NamedTuple):
    """The result for some frames.

    Attributes:
        score: (B,), in (0, 1). It crosses 0.5 at the threshold.
        psnr: (B,), of the whole frame.
        anomaly_map: (B, 1, H, W), on the score's scale.
        raw_score: (B,), in dB.
        raw_peak: (B,), the highest value of the raw map.
    """

    score: Tensor
    psnr: Tensor
    anomaly_map: Tensor
    raw_score: Tensor
    raw_peak: Tensor


class CalibratedPostProcessor(Part):
    """Scores frames against a threshold taken from normal video. Raw scores are in dB, and higher is worse.

    Args:
        false_alarm_rate: The share of normal frames that may alarm.

    Attributes:
        normal_scores: See ``Scene``, which these buffers keep in a checkpoint.
        db_per_doubling: Likewise.
        thresholds: Likewise.
        routine: Likewise, as bytes. A model of format 1 has none.
        calibrated_at: The training step of the weights that gave them; -1 before calibration.
    """

    scoring: ClassVar[str] = CUSTOM_SCORING
    normal_scores: Tensor
    db_per_doubling: Tensor
    thresholds: Tensor
    routine: Tensor
    calibrated_at: Tensor

    def __init__(self, false_alarm_rate: float = 0.01) -> None:
        super().__init__()
        self.false_alarm_rate = false_alarm_rate
        self.cues = nn.ModuleDict()
        self.register_buffer("normal_scores", torch.empty(2, 0))
        self.register_buffer("db_per_doubling", torch.tensor(PROPORTIONAL_DB))
        self.register_buffer("thresholds", torch.full((2,), -30.0))
        self.register_buffer("routine", torch.empty(0, dtype=torch.uint8))
        self.register_buffer("calibrated_at", torch.tensor(-1))
        self.register_load_state_dict_post_hook(_follow_false_alarm_rate)

    @abstractmethod
    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:
        """Return each frame's raw score (B,), from its squared error (B, 1, H, W) and its raw map."""

    def raw_map(self, comparison: Comparison) -> Tensor:
        """Return the raw score of every window, (B, 1, h, w)."""
        return decibels(local_error(comparison).square())

    def settings(self) -> dict[str, Any]:
        """Return the model settings that stand for this post-processor's attributes."""
        return {"scoring": self.scoring, "false_alarm_rate": self.false_alarm_rate}

    def forward(
        self, comparison: Comparison, thresholds: Tensor | None = None, ignored: Tensor | None = None
    ) -> Scores:
        """Score frames.

        Args:
            comparison: The frames beside their predictions.
            thresholds: (2,), or (2, B) for each frame its own, in place of the calibrated ones.
            ignored: 1 in each cell of the picture that must raise no alarm.
        """
        thresholds = self.thresholds if thresholds is None else thresholds
        for_score, for_map = thresholds.reshape(2, -1, 1, 1).split(1)  # indexed, OpenVINO would round them to bfloat16
        error, raw_map = comparison.error, self.raw_map(comparison)
        size, windows = int(error.shape[-1]), int(raw_map.shape[-1])
        if ignored is not None:
            error = error * (1 - filtered(ignored, Upsample(size)))
            raw_map = raw_map - _IGNORED_DB * filtered(ignored, Mean(size // CELL - windows + 1)).ceil()
        raw_score = self.raw_score(error, raw_map)
        margin = (size - CELL * windows) // 2  # no window is centred there
        return Scores(
            score=squash(raw_score.reshape(1, -1, 1, 1) - for_score).flatten(),
            psnr=psnr(comparison.error),
            anomaly_map=filtered(squash(raw_map - for_map.transpose(0, 1)), Upsample(size, margin)),
            raw_score=raw_score,
            raw_peak=raw_map.amax(dim=(1, 2, 3)),
        )

    def all_cues(self) -> list[Cue]:
        """Return the cues that ``raw_map`` is given."""
        return [cue for cue in self.cues.values() if isinstance(cue, Cue)]

    def scene(self, frame_rate: float | None = None, ignored: Floats | None = None) -> Scene:
        """Return what calibration has learnt."""
        return Scene(
            frame_rate=frame_rate,
            false_alarm_rate=self.false_alarm_rate,
            normal_scores=self.normal_scores.numpy(force=True),
            db_per_doubling=self.db_per_doubling.item(),
            usual={cue.name: cue.usual.numpy(force=True) for cue in self.all_cues() if cue.least_usual},
            ignored=ignored,
            packed_routine=self.routine.numpy(force=True).tobytes(),
        )

    def adopt(self, scene: Scene) -> None:
        """Keep what a scene has learnt."""
        for cue in self.all_cues():
            if cue.name in scene.usual:
                cue.usual = cue.usual.new_tensor(scene.usual[cue.name])
        self.db_per_doubling = self.db_per_doubling.new_tensor(scene.db_per_doubling)
        self.routine = self.routine.new_tensor(np.frombuffer(scene.packed_routine, np.uint8))
        self.calibrate(torch.tensor(scene.normal_scores))

    def calibrate(self, normal_scores: Tensor) -> None:
        """Set the thresholds from held-out normal frames' raw scores and raw peaks, (2, N)."""
        self.normal_scores = normal_scores.to(self.thresholds.device, copy=True)
        self.thresholds = self.thresholds.new_tensor(self.scene().thresholds)


def _follow_false_alarm_rate(post_processor: CalibratedPostProcessor, _: object) -> None:
    """The saved thresholds may be those of another rate."""
    if post_processor.normal_scores.numel():
        post_processor.calibrate(post_processor.normal_scores)
