"""Every adaptation to the habits of anomalib and Lightning, and the only users of their private names.

Each one changes only the objects that come with a TransAnomaly model.
"""

from .command_line import (
    brief_errors,
    export_call,
    is_second_half_of_train,
    typed_flag,
)
from .discovery import register
from .stock_data import as_footage
from .trainer import adapt, apply_budget, take_gradient_clipping, uncounted

__all__ = [
    "adapt",
    "apply_budget",
    "as_footage",
    "brief_errors",
    "export_call",
    "is_second_half_of_train",
    "register",
    "take_gradient_clipping",
    "typed_flag",
    "uncounted",
]
