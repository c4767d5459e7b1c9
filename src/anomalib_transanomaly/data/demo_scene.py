"""A generated camera, for trying the model without a download."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from anomalib_transanomaly.video import Image, VideoWriter

from .labels import COLUMNS, LabelledVideo
from .video_folder import VideoFolder

_WIDTH, _HEIGHT, _RATE, _LENGTH = 320, 240, 10, 120
_NORMAL_VIDEOS = 6
_ANOMALIES = ("wrong_way", "running", "staggering", "wrong_way")
_LANES = ((70, 1), (120, -1), (170, 1))  # height and direction
_ANOMALY_FRAMES = range(40, 80)


@dataclass(frozen=True)
class _Walker:
    x: float
    y: float
    speed: float
    colour: tuple[int, ...]
    sway: float = 0

    def draw(self, image: np.ndarray, frame: int, colour: tuple[int, ...] | None = None) -> None:
        x = (self.x + self.speed * frame) % (_WIDTH + 40) - 20
        y = self.y + self.sway * (frame % 2)
        # Sixteenths of a pixel, so that motion is smooth.
        cv2.ellipse(
            image,
            (round(16 * x), round(16 * y)),
            (16 * 7, 16 * 13),
            0,
            0,
            360,
            colour or self.colour,
            -1,
            cv2.LINE_AA,
            4,
        )
        cv2.circle(image, (round(16 * x), round(16 * (y - 17))), 16 * 5, colour or (60, 45, 40), -1, cv2.LINE_AA, 4)


class DemoScene(VideoFolder):
    """Figures that walk along three one-way lanes. In each test video one runs, staggers or goes the wrong way.

    The wrong-way figure moves and looks like the others, so only a model that has learnt the lanes can find it.

    Args:
        root: Where the videos are written, the first time.
    """

    def __init__(self, root: str | Path = "./datasets/demo_scene") -> None:
        self.root = Path(root)
        super().__init__(self.root / "normal", self.root / "test", self.root / "labels.csv")

    def prepare_data(self) -> None:
        """Write the scene unless it is there."""
        if (self.root / "labels.csv").exists():
            return
        self.root.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        ground = _ground(rng)
        for number in range(_NORMAL_VIDEOS):
            _film(self.root / "normal" / f"normal_{number}.mp4", ground, rng)
        rows = []
        for number, anomaly in enumerate(_ANOMALIES):
            path = self.root / "test" / f"{number}_{anomaly}.mp4"
            _film(path, ground, rng, anomaly, self.root / "masks" / path.stem)
            rows.append((path.name, _ANOMALY_FRAMES[0], _ANOMALY_FRAMES[-1]))
        with (self.root / "labels.csv").open("w", newline="") as file:  # last: it marks the scene as complete
            csv.writer(file).writerows([COLUMNS, *rows])

    def test_videos(self) -> list[LabelledVideo]:
        """Return the test videos with their masks."""
        return [replace(item, masks=self.root / "masks" / item.video.path.stem) for item in super().test_videos()]


def _ground(rng: np.random.Generator) -> Image:
    texture = cv2.resize(rng.normal(0, 5, (30, 40)), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    ground = np.full((_HEIGHT, _WIDTH, 3), (120.0, 150.0, 110.0))
    for y, _ in _LANES:
        ground[y - 24 : y + 20] = (190, 185, 175)
    return (ground + texture[..., None]).astype(np.uint8)


def _walker(rng: np.random.Generator, lane: int, x: float) -> _Walker:
    y, direction = _LANES[lane]
    colour = tuple(rng.integers(20, 110, 3).tolist())
    return _Walker(x, y + rng.uniform(-3, 3), direction * rng.uniform(1.8, 2.2), colour)


def _film(
    path: Path, ground: Image, rng: np.random.Generator, anomaly: str | None = None, masks: Path | None = None
) -> None:
    walkers = [_walker(rng, lane, x + rng.uniform(0, 90)) for lane in range(len(_LANES)) for x in (0, 180)]
    odd = walkers[0]
    if anomaly:
        odd = _unusual(_walker(rng, int(rng.integers(len(_LANES))), 0), anomaly)
    for folder in filter(None, (path.parent, masks)):
        folder.mkdir(parents=True, exist_ok=True)
    with VideoWriter(path, _RATE) as writer:
        for frame in range(_LENGTH):
            image, mask = ground.copy(), np.zeros((_HEIGHT, _WIDTH), np.uint8)
            for walker in walkers:
                walker.draw(image, frame)
            if anomaly and frame in _ANOMALY_FRAMES:
                odd.draw(image, frame)
                odd.draw(mask, frame, (255,))
            writer.write(image)
            if masks:
                (masks / f"{frame:03d}.png").write_bytes(cv2.imencode(".png", mask)[1].tobytes())


def _unusual(walker: _Walker, anomaly: str) -> _Walker:
    """Return the walker changed, and placed mid-picture halfway through the anomaly."""
    speed = walker.speed * {"wrong_way": -1, "running": 2.5, "staggering": 1}[anomaly]
    x = _WIDTH / 2 + 20 - speed * (_ANOMALY_FRAMES.start + len(_ANOMALY_FRAMES) / 2)
    return replace(walker, x=x, speed=speed, sway=4 if anomaly == "staggering" else 0)
