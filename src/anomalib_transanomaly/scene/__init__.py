"""What a camera's normal video taught, as NumPy arrays. A graph takes it as inputs, so it changes without torch."""

from .mask import read_mask
from .scene import IGNORED, PROPORTIONAL_DB, THRESHOLDS, Floats, Scene, usual_input
from .thresholds import is_rough
from .usual import UsualLevel

__all__ = [
    "IGNORED",
    "PROPORTIONAL_DB",
    "THRESHOLDS",
    "Floats",
    "Scene",
    "UsualLevel",
    "is_rough",
    "read_mask",
    "usual_input",
]
