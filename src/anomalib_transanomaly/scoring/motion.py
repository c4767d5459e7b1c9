"""The fusion of cues into the ``motion`` score."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.torch_model import decibels

from .comparison import Comparison
from .cues import DEFAULT_CUES, Cue, DisturbanceCue
from .cues.disturbance import calmness
from .post_processor import CalibratedPostProcessor


class MotionPostProcessor(CalibratedPostProcessor):
    """Scores a frame by its most unusual place, according to its cues.

    Args:
        false_alarm_rate: The share of normal frames that may alarm.
        cues: In place of the error, the velocity, the pace and the disturbance.
    """

    scoring = "motion"

    def __init__(self, false_alarm_rate: float = 0.01, cues: Sequence[Cue] | None = None) -> None:
        super().__init__(false_alarm_rate)
        cues = [kind() for kind in DEFAULT_CUES] if cues is None else list(cues)
        if "cues" in self.arguments:
            self.arguments["cues"] = cues  # a checkpoint keeps its own when the default ones change
        if not any(cue.least_usual and cue.weight for cue in cues):
            raise UsageError("cues must hold an amount: a cue that has a least_usual and a weight")
        for cue in cues:
            name = getattr(cue, "name", "")
            if not name.isidentifier() or name in self.cues:
                raise UsageError(f"{type(cue).__name__} needs a name of its own, of letters, digits and underscores")
            self.cues[name] = cue

    @property
    def rests_on_cues(self) -> bool:
        """Whether a score is the peak of ``fuse``, as it is unless a subclass has its own way."""
        return all(getattr(type(self), name) is getattr(MotionPostProcessor, name) for name in ("raw_map", "raw_score"))

    def raw_map(self, comparison: Comparison) -> Tensor:
        """Return the cues' fusion."""
        return self.fuse(comparison.cues)

    def fuse(self, values: Mapping[str, Tensor]) -> Tensor:
        """Return the weighted sum of the amounts in dB, plus the cues that are in dB already.

        In a disturbed frame the fragile cues fade out, and the other amounts make up their weight.
        """
        cues = [cue for cue in self.all_cues() if cue.weight and cue.name in values]
        amounts = [cue for cue in cues if cue.least_usual]
        weights: dict[Cue, Tensor | float] = {cue: cue.weight for cue in cues}
        if DisturbanceCue.name in values and not all(cue.fragile for cue in amounts):
            calm = calmness(values[DisturbanceCue.name])
            weights |= {cue: cue.weight * calm for cue in cues if cue.fragile}
            freed = (1 - calm) * sum(cue.weight for cue in amounts if cue.fragile)
            gain = 1 + freed / sum(cue.weight for cue in amounts if not cue.fragile)
            weights |= {cue: cue.weight * gain for cue in amounts if not cue.fragile}
        first, *others = (weights[cue] * values[cue.name] for cue in amounts)
        offsets = (weights[cue] * values[cue.name] for cue in cues if not cue.least_usual)
        return sum(offsets, decibels(sum(others, first).square()))

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return the highest value of each frame's map."""
        return raw_map.amax(dim=(1, 2, 3))
