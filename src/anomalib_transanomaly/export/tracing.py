"""What every traced export needs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from anomalib_transanomaly.settings import CLIP_LENGTH


def example_frames(size: tuple[int, int] | None = None) -> Tensor:
    """Return frames that give two results, so that no axis is traced as 1."""
    return torch.full((CLIP_LENGTH + 1, 3, *(size or (240, 360))), 0.5)


@contextmanager
def tracing() -> Iterator[None]:
    """Trace without gradients, and without warnings about the sizes that are meant to be constants."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
