"""Every setting of the model, and the two named sets of values."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from .errors import UsageError

CONTEXT = 4
"""The frames that a prediction is made from."""
CLIP_LENGTH = CONTEXT + 1
CELL = 4
"""The pixels, at the model's frame size, between the windows of a cue's map."""
ASSUMED_RATE = 10.0
"""The frames a second of video that has no rate, where a length of time is needed."""

Preset = Literal["paper", "fast"]
Scoring = Literal["psnr", "sliding_window", "motion"]
CUSTOM_SCORING = "custom"
"""The ``scoring`` of a post-processor that derives from none of those three."""


def check_false_alarm_rate(rate: float) -> None:
    """Refuse a rate that is not a share of frames."""
    if not 0 < rate < 1:
        raise UsageError(f"false_alarm_rate is {rate}; it must lie between 0 and 1 (0.01 is 1% of frames)")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The values of the ``--model.*`` flags, which ``TransAnomaly`` describes. The defaults are the paper's."""

    image_size: int = 256
    channels: int = 3
    fold: int = 1
    widths: tuple[int, ...] = (64, 128, 256, 512)
    decoder_width: int = 0
    skip_kernel: int = 3
    dim: int = 512
    num_heads: int = 8
    mlp_ratio: float = 4.0
    temporal_depth: int = 1
    spatial_depth: int = 3
    predict_change: bool = False
    discriminator_widths: tuple[int, ...] = (128, 256, 512, 512)

    intensity_weight: float = 1.0
    gradient_weight: float = 1.0
    difference_weight: float = 0.01
    adversarial_weight: float = 0.05
    pace_weight: float = 0.0
    iterations: int = 100_000
    batch_size: int = 4
    targets_per_sample: int = 1
    light_jitter: float = 0.0
    learning_rate: float | None = None
    discriminator_learning_rate: float | None = None
    schedule: Literal["constant", "linear"] = "constant"
    mixed_precision: bool = True
    compile: bool = False

    scoring: str = "sliding_window"
    window_size: int = 128
    window_stride: int = 64
    false_alarm_rate: float = 0.01
    frame_rate: float | None = None
    allow_slower: bool = False
    eval_batch_size: int = 8

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if not least <= getattr(self, name) < math.inf:
                self._refuse(name, f"must be {least} or more")
        for name, allowed in _CHOICES.items():
            if getattr(self, name) not in allowed and (name, self.scoring) != ("scoring", CUSTOM_SCORING):
                self._refuse(name, f"must be one of {', '.join(map(str, allowed))}")
        for name in ("widths", "discriminator_widths"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
            if min(getattr(self, name), default=0) < 1:
                self._refuse(name, "must list one positive width for each level")
        for name in ("learning_rate", "discriminator_learning_rate", "frame_rate"):
            if (rate := getattr(self, name)) is not None and not 0 < rate < math.inf:
                self._refuse(name, "must be above 0")
        if self.pace_weight and self.predictions_per_sample < CONTEXT:
            self._refuse("targets_per_sample", "the pace loss needs 4 or more, to play a context at double speed")
        if not 0 <= self.light_jitter < 1:
            self._refuse("light_jitter", "must be 0 or more, and under 1")
        check_false_alarm_rate(self.false_alarm_rate)
        self._check_sizes()
        if not any(getattr(self, name) for name in _LEAST if name.endswith("_weight")):
            self._refuse("intensity_weight", "some loss must have a weight")

    def _check_sizes(self) -> None:
        if self.image_size > _MAX_IMAGE_SIZE:
            self._refuse("image_size", f"must be {_MAX_IMAGE_SIZE} or less")
        multiple = math.lcm(4, self.fold * 2 ** len(self.widths))
        if self.image_size % multiple:
            self._refuse("image_size", f"this network needs a multiple of {multiple}")
        if self.adversarial_weight and self.image_size < (least := 3 * 2 ** (len(self.discriminator_widths) - 1)):
            self._refuse("image_size", f"this discriminator needs {least} or more")
        if self.dim % self.num_heads:
            self._refuse("num_heads", f"must divide --model.dim, {self.dim}")
        if self.skip_kernel % 2 == 0:
            self._refuse("skip_kernel", "must be odd")
        if self.scoring == "sliding_window" and self.window_size > self.image_size:
            self._refuse("window_size", f"cannot exceed --model.image_size, {self.image_size}")

    def _refuse(self, name: str, rule: str) -> None:
        raise UsageError(f"--model.{name} is {getattr(self, name)}; {rule}")

    @property
    def decoder_widths(self) -> tuple[int, ...]:
        """The channels at each level of the decoder, finest first."""
        return tuple(min(width, self.decoder_width or width) for width in self.widths)

    @property
    def predictions_per_sample(self) -> int:
        """The difference loss needs one prediction more than the other losses."""
        return self.targets_per_sample + bool(self.difference_weight)

    @property
    def sample_length(self) -> int:
        """The frames in a training sample."""
        return CONTEXT + self.predictions_per_sample

    def has_layers_of(self, other: "Settings") -> bool:
        """Tell whether both settings build the same networks."""
        same_parts = all(bool(getattr(self, name)) == bool(getattr(other, name)) for name in _OPTIONAL_PARTS)
        return same_parts and all(getattr(self, name) == getattr(other, name) for name in _NETWORK_SETTINGS)


_NETWORK_SETTINGS = (
    *("image_size", "channels", "fold", "widths", "decoder_width", "skip_kernel", "dim", "num_heads", "mlp_ratio"),
    *("temporal_depth", "spatial_depth", "predict_change", "discriminator_widths"),
)
_OPTIONAL_PARTS = {"adversarial_weight": "discriminator", "pace_weight": "pace head"}

_MAX_IMAGE_SIZE = 2048
_LEAST = {
    "image_size": 16,
    **dict.fromkeys(("fold", "skip_kernel", "dim", "num_heads", "mlp_ratio", "temporal_depth", "iterations"), 1),
    **dict.fromkeys(("batch_size", "targets_per_sample", "window_size", "window_stride", "eval_batch_size"), 1),
    **dict.fromkeys(("intensity_weight", "gradient_weight", "difference_weight", "adversarial_weight"), 0),
    "pace_weight": 0,
    "spatial_depth": 0,
    "decoder_width": 0,
}
_CHOICES = {"channels": (1, 3), "schedule": ("constant", "linear"), "scoring": get_args(Scoring)}

PRESETS = {
    "paper": Settings(),
    "fast": Settings(
        channels=1,
        fold=4,
        widths=(32, 32, 32),
        decoder_width=16,
        skip_kernel=1,
        dim=32,
        num_heads=2,
        mlp_ratio=2.0,
        spatial_depth=1,
        predict_change=True,
        discriminator_widths=(16, 32, 32),
        intensity_weight=10.0,  # keeps the gradients well above Adam's epsilon
        gradient_weight=0.0,
        difference_weight=0.0,
        adversarial_weight=0.0,
        pace_weight=0.1,
        iterations=700,
        batch_size=2,
        targets_per_sample=4,
        light_jitter=0.4,
        learning_rate=3e-3,
        schedule="linear",
        scoring="motion",
        window_size=64,
        window_stride=32,
    ),
}


def resolve(preset: str, overrides: dict[str, Any]) -> Settings:
    """Return a preset with some values replaced."""
    if preset not in PRESETS:
        raise UsageError(f"--model.preset is {preset}; must be one of {', '.join(PRESETS)}")
    if preset == "paper":  # its windows are half a frame wide and overlap by half, at any frame size
        size = overrides.get("window_size", overrides.get("image_size", Settings.image_size) // 2)
        overrides = {"window_size": size, "window_stride": max(1, size // 2)} | overrides
    return replace(PRESETS[preset], **overrides)


def overridden(saved: Settings, overrides: dict[str, Any]) -> Settings:
    """Apply a user's flags to a checkpoint's settings, refusing those that its weights contradict."""
    settings = replace(saved, **overrides)
    for name in (*_NETWORK_SETTINGS, "frame_rate"):
        if getattr(settings, name) != getattr(saved, name):
            raise UsageError(
                f"--model.{name} is {overrides[name]} but the checkpoint was trained with {getattr(saved, name)}; "
                "leave the flag out"
            )
    for name, part in _OPTIONAL_PARTS.items():
        if bool(getattr(settings, name)) != bool(getattr(saved, name)):
            raise UsageError(f"--model.{name} cannot add a {part} to a checkpoint or remove one; leave the flag out")
    return settings
