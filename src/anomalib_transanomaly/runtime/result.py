"""What a detector says of one frame, and of an interval of alarms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self, cast

import cv2
import numpy as np

from anomalib_transanomaly.scene import Floats

Box = tuple[int, int, int, int]
"""``x1, y1, x2, y2`` in the source's pixels."""
Kind = Literal["motion", "still", "camera"]

_NEAR_PEAK = 0.9


@dataclass(eq=False)
class Result:
    """One frame's score and map.

    Attributes:
        frame: Its 0-based number.
        time_s: Its time, if known.
        score: In (0, 1); higher is more anomalous, and the calibrated threshold is 0.5.
        psnr: Of the whole frame against its prediction, in dB.
        threshold: The score above which this detector alarms.
        size: The source's width and height.
        small_map: The anomaly map at the model's frame size.
        levels: Each cue's own map, if they were asked for.
        events: Those in progress, the oldest first.
    """

    frame: int
    time_s: float | None
    score: float
    psnr: float
    threshold: float
    size: tuple[int, int]
    small_map: Floats = field(repr=False)
    levels: Mapping[str, Floats] = field(default_factory=dict, repr=False)
    events: "tuple[Event, ...]" = field(default=(), repr=False)

    @property
    def event(self) -> "Event | None":
        """The oldest event in progress, if there is one."""
        return self.events[0] if self.events else None

    @property
    def is_anomalous(self) -> bool:
        """Whether the frame raises an alarm."""
        return self.score > self.threshold

    @cached_property
    def anomaly_map(self) -> Floats:
        """A score for each pixel of the source, (H, W)."""
        return cast("Floats", cv2.resize(self.small_map, self.size))

    @cached_property
    def boxes(self) -> list[Box]:
        """The regions that raise the alarm, worst first. A normal frame has none."""
        if not self.is_anomalous:
            return []
        # A frame can alarm as a whole with no single place over the threshold.
        flagged = self.small_map >= min(self.threshold, _NEAR_PEAK * self.small_map.max())
        count, regions, stats, _ = cv2.connectedComponentsWithStats(flagged.view(np.uint8))
        worst_first = sorted(range(1, count), key=lambda region: -self.small_map[regions == region].max())
        return [scaled_box(stats[region], len(self.small_map), self.size) for region in worst_first]


def scaled_box(stats: np.ndarray, side: int, size: tuple[int, int]) -> Box:
    """Turn OpenCV's statistics of a region of a square map into a box in the source's pixels."""
    x, y, width, height = stats[:4]
    corners = np.multiply((x, y, x + width, y + height), np.tile(size, 2) / side)
    return cast("Box", tuple(round(value) for value in corners.tolist()))


@dataclass(eq=False)
class Event:
    """One incident, from its first frame to its last. It grows until ``is_over``.

    Attributes:
        kind: Something moved in an unusual way, something has stayed, or the picture cannot be trusted.
        peak: The result of the frame that shows it best.
        peak_score: Its highest score: over 0.5, and 1 for a ``camera`` event.
        box: Where it is.
        reason: What is wrong with the camera.
        id: The same file gives the same ones, and a live source never repeats one.
    """

    start_frame: int
    end_frame: int
    start_s: float | None
    end_s: float | None
    kind: Kind
    peak: Result = field(repr=False)
    peak_score: float
    box: Box
    reason: str | None = None
    id: str = ""
    is_over: bool = False

    @classmethod
    def since(cls, first: Result, kind: Kind, peak: Result, score: float, box: Box) -> Self:
        """Return an event that began with an earlier frame."""
        return cls(first.frame, peak.frame, first.time_s, peak.time_s, kind, peak, score, box)

    @property
    def label(self) -> str:
        """Its kind, with any reason."""
        return f"{self.kind} ({self.reason})" if self.reason else self.kind

    def extend_to(self, result: Result) -> None:
        """Take in a later frame."""
        self.end_frame, self.end_s = result.frame, result.time_s
