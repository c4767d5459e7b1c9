"""The function that a torch export names in its pickle, so neither it nor this module may move."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from torch import nn


def load_for_scoring(content: dict[str, Any], name: str, modules: Sequence[str] = ()) -> nn.Module:
    """Build a torch export's scorer. Such an export is code anyway, so it may import its user's ``modules``."""
    from .storage.checkpoint import load_scorer

    for module in modules:
        with suppress(ModuleNotFoundError):  # the scorer names the class that is missing
            import_module(module)
    return load_scorer(content, name)
