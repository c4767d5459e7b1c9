"""What a detector says of one frame, and of an interval of alarms."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import cv2
import numpy as np

from anomalib_transanomaly.scene import Floats

Box = tuple[int, int, int, int]
"""``x1, y1, x2, y2`` in the source's pixels."""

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
        event: The event in progress, if there is one.
    """

    frame: int
    time_s: float | None
    score: float
    psnr: float
    threshold: float
    size: tuple[int, int]
    small_map: Floats = field(repr=False)
    event: "Event | None" = field(default=None, repr=False)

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
        scale = np.tile(np.divide(self.size, self.small_map.shape[::-1]), 2)
        worst_first = sorted(range(1, count), key=lambda region: -self.small_map[regions == region].max())
        corners = ((x, y, x + width, y + height) for x, y, width, height, _ in stats[worst_first])
        return [cast("Box", tuple(round(value) for value in np.multiply(box, scale).tolist())) for box in corners]


@dataclass(eq=False)
class Event:
    """An interval of alarms, from its first alarming frame to its last. It grows until ``is_over``."""

    start_frame: int
    end_frame: int
    start_s: float | None
    end_s: float | None
    peak: Result = field(repr=False)
    is_over: bool = False

    @property
    def peak_score(self) -> float:
        """The highest score in it."""
        return self.peak.score

    @property
    def box(self) -> Box:
        """The worst region of the worst frame."""
        return self.peak.boxes[0]
