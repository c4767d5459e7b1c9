"""The fusion of cues into the ``motion`` score."""

from collections.abc import Sequence

from torch import Tensor

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.torch_model import decibels

from .comparison import Comparison
from .cues import DEFAULT_CUES, Cue
from .post_processor import CalibratedPostProcessor


class MotionPostProcessor(CalibratedPostProcessor):
    """Scores a frame by its most unusual place, according to its cues.

    Args:
        false_alarm_rate: The share of normal frames that may alarm.
        cues: In place of the error, the speed and the pace.
    """

    scoring = "motion"

    def __init__(self, false_alarm_rate: float = 0.01, cues: Sequence[Cue] | None = None) -> None:
        super().__init__(false_alarm_rate)
        cues = [kind() for kind in DEFAULT_CUES] if cues is None else list(cues)
        if "cues" in self.arguments:
            self.arguments["cues"] = cues  # a checkpoint keeps its own when the default ones change
        if not any(cue.least_usual for cue in cues):
            raise UsageError("cues must hold an amount: a cue that has a least_usual")
        for cue in cues:
            name = getattr(cue, "name", "")
            if not name.isidentifier() or name in self.cues:
                raise UsageError(f"{type(cue).__name__} needs a name of its own, of letters, digits and underscores")
            self.cues[name] = cue

    def raw_map(self, comparison: Comparison) -> Tensor:
        """Return the weighted sum of the amounts in dB, plus the cues that are in dB already."""
        amounts: list[Tensor] = []
        offsets: list[Tensor] = []
        for cue in self.all_cues():
            if (values := comparison.cues.get(cue.name)) is not None:
                (amounts if cue.least_usual else offsets).append(cue.weight * values)
        return sum(offsets, decibels(sum(amounts[1:], amounts[0]).square()))

    def raw_score(self, error: Tensor, raw_map: Tensor) -> Tensor:  # noqa: ARG002
        """Return the highest value of each frame's map."""
        return raw_map.amax(dim=(1, 2, 3))
