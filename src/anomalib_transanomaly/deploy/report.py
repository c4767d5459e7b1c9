"""``report.html``: one offline page whose size does not grow with the footage."""

import base64
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import cv2

from anomalib_transanomaly.video import Frame, Image

from .drawing import annotate
from .events import Event
from .result import Result

MAX_THUMBNAILS = 120
_MAX_POINTS = 1000
_THUMBNAIL_WIDTH = 320


def clock(time_s: float | None, frame: int) -> str:
    """Spell a moment as a player does, or as a frame number where there are no times."""
    if time_s is None:
        return f"frame {frame}"
    minutes, tenths = divmod(round(time_s * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02d}" if hours else f"{minutes}") + f":{tenths / 10:04.1f}"


class Curve:
    """Scores over time. Neighbouring points merge, keeping the higher, whenever there are too many."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = []
        self._frames_per_point = 1
        self._room_in_last = 0

    def add(self, position: float, score: float) -> None:
        """Add the next scored frame."""
        if not self._room_in_last:
            if len(self.points) == _MAX_POINTS:
                self.points = [_higher(*self.points[at : at + 2]) for at in range(0, _MAX_POINTS, 2)]
                self._frames_per_point *= 2
            self.points.append((position, score))
            self._room_in_last = self._frames_per_point
        self.points[-1] = _higher(self.points[-1], (position, score))
        self._room_in_last -= 1


def _higher(*points: tuple[float, float]) -> tuple[float, float]:
    return max(points, key=lambda point: point[1])


@dataclass(frozen=True)
class ShownEvent:
    """An event as the page shows it."""

    span: tuple[float, float]
    when: str
    frames: tuple[int, int]
    peak_score: float
    jpeg_base64: str


@dataclass
class VideoSummary:
    """What happened in one source."""

    name: str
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
        self.end = _position(frame.time_s, frame.index)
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
            "thinned out to match the training frame rate": self.thinned,
            "damaged": self.damaged,
        }
        return ", ".join(counts + [f"{count} {why}" for why, count in left_out.items() if count])

    def tick(self, share: float) -> str:
        """Label the time axis."""
        return clock(self.end * share if self.is_timed else None, round(self.end * share))


def _position(time_s: float | None, frame: int) -> float:
    return frame if time_s is None else time_s


class Report:
    """Collects summaries, and pictures of the worst events."""

    def __init__(self, model: str, threshold: float) -> None:
        self.videos: list[VideoSummary] = []
        self._model = model
        self._threshold = threshold

    def add_event(self, video: VideoSummary, event: Event, peak_image: Image | None) -> None:
        """Count a finished event, and show it unless the page is full of worse ones."""
        video.events += 1
        if peak_image is None:  # Ctrl-C came between the peak's score and its picture
            return
        height, width = peak_image.shape[:2]
        size = (_THUMBNAIL_WIDTH, max(1, round(height * _THUMBNAIL_WIDTH / width)))
        thumbnail = annotate(cv2.resize(peak_image, size, interpolation=cv2.INTER_AREA), event.peak)  # type: ignore[arg-type]
        _, jpeg = cv2.imencode(".jpg", thumbnail[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])
        video.shown.append(
            ShownEvent(
                span=(_position(event.start_s, event.start_frame), _position(event.end_s, event.end_frame)),
                when=f"{clock(event.start_s, event.start_frame)} to {clock(event.end_s, event.end_frame)}",
                frames=(event.start_frame, event.end_frame),
                peak_score=event.peak_score,
                jpeg_base64=base64.b64encode(jpeg.tobytes()).decode(),
            )
        )
        video.shown.sort(key=lambda shown: -shown.peak_score)
        if sum(len(other.shown) for other in self.videos) > MAX_THUMBNAILS:
            min((other.shown for other in self.videos if other.shown), key=lambda shown: shown[-1].peak_score).pop()

    def write(self, path: Path) -> None:
        """Write the page, the video with the worst event first."""
        import jinja2  # not on the way to the first score

        source = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        videos = sorted(self.videos, key=lambda video: -video.shown[0].peak_score if video.shown else 0)
        page = template.render(videos=videos, model=self._model, threshold=self._threshold)
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
