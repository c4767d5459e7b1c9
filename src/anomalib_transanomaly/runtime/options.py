"""What a user can choose when scoring. ``Detector.load`` and ``transanomaly score`` both take these."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene.incidents import FALSE_EVENTS_PER_HOUR
from anomalib_transanomaly.video import shown_name
from anomalib_transanomaly.video.live import RECONNECT_S
from anomalib_transanomaly.video.opening import check_frame_rate

from .backend import Precision


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to score.

    Args:
        device: ``cpu`` or ``cuda`` for a checkpoint; an OpenVINO device for an export.
        precision: ``auto`` lets an export that is not quantised use bfloat16, if the CPU has it.
        threshold: The score above which a frame alarms.
        false_alarm_rate: Moves the score's 0.5 to this share of normal frames, in place of the model's own.
        false_events_per_hour: Sets the bar for motion and still events, so that normal video raises about this many.
        skip_quiet: Where nothing has changed, repeat the last score and do not run the network.
        ignore: A picture of the camera's view. What is not black in it raises no alarm.
        frame_rate: Of frame folders. Without it, they are taken to have the model's.
        allow_slower: Score sources that start with fewer frames a second than the model learnt.
        min_event_frames: The frames over the bar that make a motion event: 6, or half a second if that is more.
        max_event_gap_s: The quiet time that ends one.
        reconnect_s: How long to try to get a dropped source back.
        verify_tls: Whether to check a server's certificate, or the file of certificates to check it against.
    """

    device: str = "auto"
    precision: Precision = "auto"
    threshold: float = 0.5
    false_alarm_rate: float | None = None
    false_events_per_hour: float = FALSE_EVENTS_PER_HOUR
    skip_quiet: bool = False
    ignore: str | Path | None = None
    frame_rate: float | None = None
    allow_slower: bool = False
    min_event_frames: int | None = None
    max_event_gap_s: float = 3.0
    reconnect_s: float = RECONNECT_S
    verify_tls: bool | str | Path = True

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise UsageError(f"precision is {self.precision!r}; it must be auto or f32")
        if not 0 < self.threshold < 1:
            raise UsageError(
                f"threshold is {self.threshold}; scores lie between 0 and 1, and the calibrated one is 0.5"
            )
        if not 0 < self.false_events_per_hour < math.inf:
            raise UsageError(f"false_events_per_hour is {self.false_events_per_hour}; it must be above 0")
        too_few = self.min_event_frames is not None and self.min_event_frames < 1
        if too_few or not self.max_event_gap_s >= 0 or not self.reconnect_s >= 0:
            raise UsageError("min_event_frames must be 1 or more, and max_event_gap_s and reconnect_s 0 or more")
        if not isinstance(self.verify_tls, bool) and not Path(self.verify_tls).is_file():
            raise UsageError(
                f"verify_tls is {shown_name(self.verify_tls)}; it must be true, false or a certificate file"
            )
        check_frame_rate(self.frame_rate)
