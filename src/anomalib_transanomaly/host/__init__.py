"""Every adaptation to the habits of anomalib and Lightning, and the only users of their private names.

Each one changes only the objects that come with a TransAnomaly model.
"""

from .command_line import (
    export_call,
    is_second_half_of_train,
    quieten_command_line,
    typed_flag,
)
from .discovery import register
from .stock_data import as_footage
from .trainer import adapt, apply_budget, take_gradient_clipping, uncounted

__all__ = [
    "adapt",
    "apply_budget",
    "as_footage",
    "export_call",
    "is_second_half_of_train",
    "quieten_command_line",
    "register",
    "take_gradient_clipping",
    "typed_flag",
    "uncounted",
]
