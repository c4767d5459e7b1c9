"""Everything that scoring knows of one camera."""

import base64
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, packed, unpacked
from .routine import Routine
from .thresholds import alarm_threshold

THRESHOLDS = "thresholds"
IGNORED = "ignored"
PROPORTIONAL_DB = 6.0
"""What an amount gains when it doubles."""


def usual_input(cue: str) -> str:
    """Return the name of the input that takes a cue's usual levels."""
    return f"usual_{cue}"


def level_name(cue: str) -> str:
    """Return the name of a cue's map, before it is divided by its usual level."""
    return f"level_{cue}"


@dataclass(frozen=True, eq=False)
class Scene:
    """What was learnt from a camera's normal video, besides the weights.

    Attributes:
        frame_rate: The rate that the model learnt; None if its video had none.
        false_alarm_rate: The share of normal frames that may alarm.
        normal_scores: (2, N): the raw score of each of some new normal frames, and the peak of its raw map.
        db_per_doubling: How much high normal scores rise when frames are twice as far apart.
        usual: By cue, its usual level in each window.
        ignored: The cells of the picture that raise no alarm, as 1, if the model can take a mask.
        packed_routine: The ``routine`` as bytes; empty in a model of format 1.
    """

    frame_rate: float | None
    false_alarm_rate: float
    normal_scores: Floats
    db_per_doubling: float
    usual: dict[str, Floats] = field(default_factory=dict)
    ignored: Floats | None = None
    packed_routine: bytes = field(default=b"", repr=False)

    @cached_property
    def routine(self) -> Routine | None:
        """What events are judged against."""
        return unpacked(Routine, self.packed_routine) if self.packed_routine else None

    def with_routine(self, routine: Routine) -> Self:
        """Return a copy that has this routine."""
        return replace(self, packed_routine=packed(routine))

    @cached_property
    def thresholds(self) -> Floats:
        """The raw score, and the level of the raw map, that ``false_alarm_rate`` of normal frames exceed."""
        return np.array([alarm_threshold(scores, self.false_alarm_rate) for scores in self.normal_scores], np.float32)

    def allowance_db(self, spacing: ArrayLike) -> Floats:
        """Return what a clip's ``spacing`` alone adds to its raw score. Allowing for it judges motion per second."""
        doublings = np.log2(spacing)
        # A learnt cue can leap above the normal pace, but below it nothing falls faster than motion itself.
        slope = np.where(doublings > 0, self.db_per_doubling, min(self.db_per_doubling, PROPORTIONAL_DB))
        return np.asarray(slope * doublings, np.float32)

    def inputs(self) -> dict[str, Floats]:
        """Return the arrays that a graph takes, by the names of its inputs."""
        inputs = {THRESHOLDS: self.thresholds} | {usual_input(cue): level for cue, level in self.usual.items()}
        return inputs if self.ignored is None else inputs | {IGNORED: self.ignored}

    def to_plain(self) -> dict[str, Any]:
        """Return the scene in JSON's types."""
        return {
            "frame_rate": self.frame_rate,
            "false_alarm_rate": self.false_alarm_rate,
            "normal_scores": self.normal_scores.tolist(),
            "db_per_doubling": self.db_per_doubling,
            "usual": {cue: level.tolist() for cue, level in self.usual.items()},
            "ignored": None if self.ignored is None else self.ignored.astype(int).tolist(),
            "routine": base64.b64encode(self.packed_routine).decode(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Read what ``to_plain`` returned."""
        arrays: dict[str, Any] = {
            "normal_scores": np.array(plain["normal_scores"], np.float32),
            "usual": {cue: np.array(level, np.float32) for cue, level in plain["usual"].items()},
            "ignored": None if plain["ignored"] is None else np.array(plain["ignored"], np.float32),
        }
        numbers = {name: plain[name] for name in ("frame_rate", "false_alarm_rate", "db_per_doubling")}
        return cls(**numbers, **arrays, packed_routine=base64.b64decode(plain["routine"]))
