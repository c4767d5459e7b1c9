"""The cues of the ``motion`` score, one in each file."""

from .base import Cue
from .disturbance import DisturbanceCue
from .error import ErrorCue
from .pace import PaceCue
from .speed import SpeedCue
from .velocity import VelocityCue

DEFAULT_CUES = (ErrorCue, VelocityCue, PaceCue, DisturbanceCue)

__all__ = ["DEFAULT_CUES", "Cue", "DisturbanceCue", "ErrorCue", "PaceCue", "SpeedCue", "VelocityCue"]
