"""The cues of the ``motion`` score, one in each file."""

from .base import Cue
from .error import ErrorCue
from .pace import PaceCue
from .speed import SpeedCue

DEFAULT_CUES = (ErrorCue, SpeedCue, PaceCue)

__all__ = ["DEFAULT_CUES", "Cue", "ErrorCue", "PaceCue", "SpeedCue"]
