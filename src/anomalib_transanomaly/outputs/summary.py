"""What happened in one source, in a size that does not grow with the footage."""

from dataclasses import dataclass, field
from typing import Any, Self

from anomalib_transanomaly.runtime.result import Box, Result
from anomalib_transanomaly.video import Frame

_MAX_POINTS = 1000


def spelled_time(time_s: float | None, frame: int) -> str:
    """Spell a moment as a player does, or as a frame number where there are no times."""
    if time_s is None:
        return f"frame {frame}"
    minutes, tenths = divmod(round(time_s * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02d}" if hours else f"{minutes}") + f":{tenths / 10:04.1f}"


@dataclass
class Curve:
    """Scores over time. Neighbouring points merge, keeping the higher, whenever there are too many."""

    points: list[tuple[float, float]] = field(default_factory=list)
    _frames_per_point: int = 1
    _room_in_last: int = 0

    def add(self, at: float, score: float) -> None:
        """Add the next scored frame."""
        if not self._room_in_last:
            if len(self.points) == _MAX_POINTS:
                self.points = [_higher(*self.points[first : first + 2]) for first in range(0, _MAX_POINTS, 2)]
                self._frames_per_point *= 2
            self.points.append((at, score))
            self._room_in_last = self._frames_per_point
        self.points[-1] = _higher(self.points[-1], (at, score))
        self._room_in_last -= 1


def _higher(*points: tuple[float, float]) -> tuple[float, float]:
    return max(points, key=lambda point: point[1])


@dataclass(frozen=True)
class ShownEvent:
    """An event as the page shows it."""

    span: tuple[float, float]
    when: str
    frames: tuple[int, int]
    kind: str
    reason: str | None
    peak_score: float
    box: Box
    size: tuple[int, int]
    jpeg_base64: str


@dataclass
class VideoSummary:
    """What happened in one source."""

    name: str
    rate: float | None = None
    is_live: bool = False
    annotated: str | None = None  # where in the output folder its annotated copy goes, if it gets one
    playable: str | None = None  # the URL, from the report, of the video or of its annotated copy
    frames: int = 0
    scored: int = 0
    alarms: int = 0
    dropped: int = 0
    thinned: int = 0
    damaged: int = 0
    events: int = 0
    end: float = 0
    is_timed: bool = True
    problem: str | None = None
    curve: Curve = field(default_factory=Curve)
    shown: list[ShownEvent] = field(default_factory=list)

    def add(self, frame: Frame, result: Result | None) -> None:
        """Count the next frame."""
        self.frames += 1
        self.is_timed = frame.time_s is not None
        self.end = position(frame.time_s, frame.index)
        self.thinned += frame.surplus
        self.damaged += frame.damage is not None
        self.dropped += frame.image is None and not (frame.damage or frame.surplus)
        if result:
            self.scored += 1
            self.alarms += result.is_anomalous
            self.curve.add(self.end, result.score)

    def describe(self) -> str:
        """Say it in a line."""
        counts = [f"{self.scored} of {self.frames} frames scored", f"{self.alarms} anomalous"]
        counts.append(f"{self.events} event{'' if self.events == 1 else 's'}")
        left_out = {
            "skipped to stay current": self.dropped,
            "thinned out as repeats or to match the training frame rate": self.thinned,
            "damaged": self.damaged,
        }
        return ", ".join(counts + [f"{count} {why}" for why, count in left_out.items() if count])

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Undo ``dataclasses.asdict``."""
        parts: dict[str, Any] = {"curve": Curve(**plain["curve"]), "shown": [ShownEvent(**e) for e in plain["shown"]]}
        return cls(**plain | parts)

    def tick(self, share: float) -> str:
        """Label the time axis."""
        return spelled_time(self.end * share if self.is_timed else None, round(self.end * share))


def position(time_s: float | None, frame: int) -> float:
    """Return where a frame lies on the time axis."""
    return frame if time_s is None else time_s
