"""From a frame's error map to its calibrated score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .calibration import alarm_threshold
from .networks.filters import Mean, Stretch, filtered
from .presets import Settings
from .torch_model import Comparison, decibels

_CELL = 4  # pixels
_LOCAL_WINDOW = 6  # cells: about a distant walker
_SCALE_DB = 3.0  # this far above the threshold scores 0.75


class Scores(NamedTuple):
    """The verdict on frames. The score (B,) and the map (B, 1, H, W) lie in (0, 1) and cross 0.5 at the threshold."""

    score: Tensor
    psnr: Tensor
    anomaly_map: Tensor
    raw_score: Tensor


def _squash(excess_db: Tensor) -> Tensor:
    """Map to (0, 1), so slowly that float32 makes no ties, as a clamp or a sigmoid would."""
    return 0.5 + 0.5 * excess_db / (_SCALE_DB + excess_db.abs())


def _local_window(error: Tensor) -> Mean:
    return Mean(min(_LOCAL_WINDOW, int(error.shape[-1]) // _CELL))


def _local_error(error: Tensor) -> Tensor:
    """Average the cells' RMS errors over windows, so that a whole object outweighs a few bad pixels."""
    return filtered(filtered(error, Mean(_CELL, _CELL)).sqrt(), _local_window(error))


def window_errors(error: Tensor, size: int, stride: int) -> Tensor:
    """Return the mean of every window, (B, 1, rows, columns)."""
    return filtered(error, Mean(size, stride))


def worst_windows(error: Tensor, size: int, stride: int, count: int) -> list[tuple[int, int, int, int]]:
    """Return the paper's localisation of one error map (1, H, W): windows as ``x1, y1, x2, y2``, worst first."""
    errors = window_errors(error[None], size, stride)[0, 0]
    corners = (divmod(at, errors.shape[1]) for at in errors.flatten().argsort(descending=True)[:count].tolist())
    return [(x * stride, y * stride, x * stride + size, y * stride + size) for y, x in corners]


class CalibratedPostProcessor(nn.Module, ABC):
    """Scores frames against a threshold taken from normal video. Raw scores are in dB, and higher is worse.

    Attributes:
        normal_scores: (2, N): the raw score of each held-out normal frame, and the peak of its raw map.
        thresholds: (2,): where the score and the map cross 0.5.
        calibrated_at: The training step of the weights that gave them; -1 before calibration.
    """

    scoring: ClassVar[str]
    normal_scores: Tensor
    thresholds: Tensor
    calibrated_at: Tensor

    def __init__(self, false_alarm_rate: float = 0.01) -> None:
        super().__init__()
        self.false_alarm_rate = false_alarm_rate
        self.register_buffer("normal_scores", torch.empty(2, 0))
        self.register_buffer("thresholds", torch.full((2,), -30.0))
        self.register_buffer("calibrated_at", torch.tensor(-1))
        self.register_load_state_dict_pre_hook(_take_saved_shapes)

    @abstractmethod
    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:
        """Return each frame's raw score, (B,)."""

    def raw_map(self, comparison: Comparison) -> Tensor:
        """Return the raw score of every local window, (B, 1, h, w)."""
        return decibels(_local_error(comparison.error).square())

    def settings(self) -> dict[str, Any]:
        """Return the model settings that make this post-processor."""
        return {"scoring": self.scoring, "false_alarm_rate": self.false_alarm_rate}

    def raw(self, comparison: Comparison) -> Tensor:
        """Return what calibration needs, (2, B): each frame's raw score and the peak of its raw map."""
        raw_map = self.raw_map(comparison)
        return torch.stack([self.raw_score(comparison.error, raw_map), raw_map.amax(dim=(1, 2, 3))])

    def forward(self, comparison: Comparison, thresholds: Tensor | None = None) -> Scores:
        """Score frames, against the calibrated thresholds unless others are given."""
        thresholds = self.thresholds if thresholds is None else thresholds
        error = comparison.error
        with torch.autocast(error.device.type, enabled=False):
            raw_map = self.raw_map(comparison)
            raw_score = self.raw_score(error, raw_map)
            size = int(error.shape[-1])
            margin = (size - _CELL * int(raw_map.shape[-1])) // 2  # no window is centred there
            return Scores(
                score=_squash(raw_score - thresholds[0]),
                psnr=-decibels(error.mean(dim=(1, 2, 3))),
                anomaly_map=filtered(_squash(raw_map - thresholds[1]), Stretch(size, margin)),
                raw_score=raw_score,
            )

    def learn_scene(self, comparisons: Iterable[Comparison]) -> None:
        """Learn from training video whatever the raw score needs."""

    def calibrate(self, normal_scores: Tensor) -> None:
        """Set the thresholds from the ``raw`` scores of held-out normal frames."""
        self.normal_scores = normal_scores.to(self.thresholds.device)
        thresholds = [alarm_threshold(scores, self.false_alarm_rate) for scores in normal_scores.tolist()]
        self.thresholds = self.thresholds.new_tensor(thresholds)


def _take_saved_shapes(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Let buffers whose size depends on the data be loaded."""
    for name, buffer in module.named_buffers():
        if (saved := state.get(prefix + name)) is not None:
            setattr(module, name, buffer.new_empty(saved.shape))


class PSNRPostProcessor(CalibratedPostProcessor):
    """Scores a frame by its PSNR.

    Args:
        false_alarm_rate: The share of normal frames that may alarm.
    """

    scoring = "psnr"

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return minus the PSNR."""
        return decibels(error.mean(dim=(1, 2, 3)))


class SlidingWindowPostProcessor(CalibratedPostProcessor):
    """Scores a frame by the PSNR of the worse half of its windows.

    Args:
        window_size: The side of a window, in the model's pixels.
        window_stride: The step between windows.
        false_alarm_rate: The share of normal frames that may alarm.
    """

    scoring = "sliding_window"

    def __init__(self, window_size: int = 64, window_stride: int = 32, false_alarm_rate: float = 0.01) -> None:
        super().__init__(false_alarm_rate)
        self.window_size = window_size
        self.window_stride = window_stride

    def settings(self) -> dict[str, Any]:
        """Return the model settings that make this post-processor."""
        return {**super().settings(), "window_size": self.window_size, "window_stride": self.window_stride}

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return minus the sliding-window PSNR."""
        errors = window_errors(error, self.window_size, self.window_stride).flatten(1)
        return decibels(errors.topk(max(1, int(errors.shape[1]) // 2)).values.mean(dim=1))


class MotionPostProcessor(CalibratedPostProcessor):
    """Scores a frame by its worst place: prediction error plus speed, each over what is usual at that place.

    "Usual" is the level that a cue reaches there when something is happening, not its average, so it follows
    perspective but not how busy the place is. Places where nothing happened take after their surroundings.

    Args:
        false_alarm_rate: The share of normal frames that may alarm.
    """

    scoring = "motion"
    usual: Tensor

    _EMPHASIS = 4  # a window counts towards "usual" by this power of its cue
    _SPREAD_CELLS = 3.0
    _FAR_WEIGHT = 3e-4
    _ERROR_WEIGHT = 0.4
    _DB_PER_LOGIT = 0.3
    _MAX_LOGIT = 8.0  # on an easy scene the logits grow without bound, and would drown the other cues
    _LEAST_USUAL = (1 / 255, 0.05)  # an error of a grey level, and pixels a frame: less is noise

    def __init__(self, false_alarm_rate: float = 0.01) -> None:
        super().__init__(false_alarm_rate)
        self.register_buffer("usual", torch.tensor([0.05, 1.0]).view(1, 2, 1, 1))

    def raw_map(self, comparison: Comparison) -> Tensor:
        """Return the weighted sum of the two ratios in dB, raised where the model finds the pace too fast."""
        error, speed = (self._cues(comparison) / self.usual).split(1, dim=1)
        raw_map = decibels((speed + self._ERROR_WEIGHT * error).square())
        if (pace := comparison.pace) is None:
            return raw_map
        pace = filtered(pace, Stretch(int(comparison.error.shape[-1]) // _CELL), _local_window(comparison.error))
        return raw_map + self._DB_PER_LOGIT * pace.clamp(-self._MAX_LOGIT, self._MAX_LOGIT)

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return the worst place's."""
        return raw_map.amax(dim=(1, 2, 3))

    def learn_scene(self, comparisons: Iterable[Comparison]) -> None:
        """Learn the usual error and speed of each place."""
        sums = torch.zeros((), dtype=torch.float64)
        for comparison in comparisons:
            cues = self._cues(comparison).cpu().double()
            weights = cues**self._EMPHASIS + 1e-30
            sums = sums + torch.stack([weights * cues, weights]).sum(dim=1)
        cells = torch.arange(sums.shape[-1], dtype=torch.float64)
        blur = torch.exp(-(((cells[:, None] - cells) / self._SPREAD_CELLS) ** 2) / 2) + self._FAR_WEIGHT
        weighted, weights = blur @ sums @ blur
        least = torch.tensor(self._LEAST_USUAL).view(2, 1, 1)
        self.usual = (weighted / weights).maximum(least)[None].to(self.usual)

    @staticmethod
    def _cues(comparison: Comparison) -> Tensor:
        if comparison.flow is None:
            raise ValueError("Motion scoring needs a model that measures optical flow")
        # Averaging vectors before taking their length cancels swinging limbs and keeps travel.
        x, y = filtered(comparison.flow.flatten(1, 2), Mean(3, padding=1)).unflatten(1, (2, 2)).unbind(2)
        earlier, later = filtered((x * x + y * y).sqrt(), _local_window(comparison.error)).split(1, dim=1)
        # A frame that the camera dropped speeds up only one half of the clip.
        return torch.cat([_local_error(comparison.error), torch.minimum(earlier, later)], dim=1)


def build_post_processor(settings: Settings) -> CalibratedPostProcessor:
    """Return the post-processor that ``settings.scoring`` names."""
    if settings.scoring == "sliding_window":
        return SlidingWindowPostProcessor(settings.window_size, settings.window_stride, settings.false_alarm_rate)
    kind = MotionPostProcessor if settings.scoring == "motion" else PSNRPostProcessor
    return kind(settings.false_alarm_rate)
