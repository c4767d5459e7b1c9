"""What a detector asks of a loaded model."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from anomalib_transanomaly.formats import ModelInfo
from anomalib_transanomaly.video import Image

Precision = Literal["auto", "f32"]
Floats = NDArray[np.float32]
READ_AHEAD = 2
"""How many answers may still be pending when a stream that reads ahead takes its next frame."""


class Answer(NamedTuple):
    """The model's verdict on one frame. The map has the model's frame size."""

    score: float
    psnr: float
    anomaly_map: Floats


Pending = Callable[[], Answer]
"""Waits for an answer."""


class Step(Protocol):
    """Scores one stream's frames in turn, keeping the encodings of the last four."""

    def __call__(self, image: Image) -> Pending | None:
        """Start to score the next frame, if four have come before it."""


class Backend(Protocol):
    """A loaded model, shared by any number of streams."""

    info: ModelInfo

    def start(self, thresholds: Floats, *, reads_ahead: bool = False) -> Step:
        """Begin a stream whose frame score and map cross 0.5 at these two raw scores."""
