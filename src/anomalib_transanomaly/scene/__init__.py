"""What a camera's normal video taught, as NumPy arrays. A graph takes it as inputs, so it changes without torch."""

from .arrays import Floats
from .incidents import Incidents
from .mask import read_mask
from .routine import Routine
from .scene import IGNORED, PROPORTIONAL_DB, THRESHOLDS, Scene, level_name, usual_input
from .survey import Survey
from .thresholds import is_rough, squash, unsquash
from .usual import UsualLevel

__all__ = [
    "IGNORED",
    "PROPORTIONAL_DB",
    "THRESHOLDS",
    "Floats",
    "Incidents",
    "Routine",
    "Scene",
    "Survey",
    "UsualLevel",
    "is_rough",
    "level_name",
    "read_mask",
    "squash",
    "unsquash",
    "usual_input",
]
