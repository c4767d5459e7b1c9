"""What a detector asks of a loaded model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from anomalib_transanomaly.scene import Floats, Scene
from anomalib_transanomaly.video import Image

Precision = Literal["auto", "f32"]
Cores = Literal["all", "each", "one"]
"""Whether one stream has all the cores, each of many streams takes one at a time, or this process has only one."""
READ_AHEAD = 2
"""How many answers may still be pending when a stream that reads ahead takes its next frame."""
OUTPUTS = ("score", "psnr", "anomaly_map")


class Answer(NamedTuple):
    """The model's output for one frame. The map has the model's frame size, and ``levels`` are by cue."""

    score: float
    psnr: float
    anomaly_map: Floats
    levels: Mapping[str, Floats]


Pending = Callable[[], Answer]
"""Waits for an answer."""


class Step(Protocol):
    """Scores one stream's frames in turn, keeping the states of the last four.

    Attributes:
        ahead: How many answers may still be pending when it is given the next frame.
    """

    ahead: int

    def __call__(self, image: Image, thresholds: Floats) -> Pending | None:
        """Start to score the next frame, if four have come before it."""

    def forget(self) -> None:
        """Drop the frames so far."""


class Backend(Protocol):
    """A loaded model, shared by any number of streams."""

    scene: Scene

    def start(self, scene: Scene, *, reads_ahead: bool = False, levels: bool = False) -> Step:
        """Begin a stream that is scored against this scene. With ``levels``, its answers hold the cues' own maps."""

    def save(self, scene: Scene, path: Path) -> None:
        """Write a copy of the model that has another scene."""
