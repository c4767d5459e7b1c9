"""A generated camera, for trying the model without a download."""

import csv
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from anomalib_transanomaly.video import Image, VideoWriter

from .labels import COLUMNS, LabelledVideo
from .video_folder import VideoFolder

_WIDTH, _HEIGHT, _RATE, _LENGTH = 320, 240, 10, 120
_NORMAL_VIDEOS = 6
_ANOMALIES = ("wrong_way", "running", "staggering", "wrong_way")
_ANOMALY_FRAMES = range(40, 80)
_LANES = (45, 95, 145, 195)
_SUBPIXEL_BITS = 4


class DemoScene(VideoFolder):
    """Figures that walk to the right along four lanes. In each test video one turns back, runs or staggers.

    The figure that turns back keeps its look and its speed, so only a model that has learnt the scene can find it.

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
    for y in _LANES:
        ground[y - 24 : y + 20] = (190, 185, 175)
    return (ground + texture[..., None]).astype(np.uint8)


def _walk(rng: np.random.Generator, lane: int, anomaly: str | None) -> np.ndarray:
    """Return a figure's x and y in every frame. An anomalous one is mid-picture halfway through its anomaly."""
    steps = np.tile([rng.uniform(1.6, 2.4), 0], (_LENGTH, 1))
    if anomaly == "staggering":
        steps[_ANOMALY_FRAMES, 1] = np.resize([2, -2], len(_ANOMALY_FRAMES))
    elif anomaly:
        steps[_ANOMALY_FRAMES] *= -1 if anomaly == "wrong_way" else 2.5
    path = steps.cumsum(axis=0)
    path += (_WIDTH / 2 - path[_LENGTH // 2, 0] if anomaly else rng.uniform(0, _WIDTH), lane + rng.uniform(-3, 3))
    path[:, 0] = (path[:, 0] + 20) % (_WIDTH + 40) - 20
    return path


def _draw(image: np.ndarray, place: np.ndarray, colour: list[int]) -> None:
    for offset, axes in (((0, 0), (7, 13)), ((0, -17), (5, 5))):
        centre, radii = (
            np.round(np.multiply(v, 2**_SUBPIXEL_BITS)).astype(int).tolist() for v in (place + offset, axes)
        )
        cv2.ellipse(image, centre, radii, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)


def _film(
    path: Path, ground: Image, rng: np.random.Generator, anomaly: str | None = None, masks: Path | None = None
) -> None:
    walks = [_walk(rng, lane, None if at else anomaly) for at, lane in enumerate(rng.permutation(_LANES))]
    colours = rng.integers(20, 110, (len(walks), 3)).tolist()
    for folder in filter(None, (path.parent, masks)):
        folder.mkdir(parents=True, exist_ok=True)
    with VideoWriter(path, _RATE) as writer:
        for frame in range(_LENGTH):
            image, mask = ground.copy(), np.zeros((_HEIGHT, _WIDTH), np.uint8)
            for walk, colour in zip(walks, colours, strict=True):
                _draw(image, walk[frame], colour)
            writer.write(image)
            if masks:
                if frame in _ANOMALY_FRAMES:
                    _draw(mask, walks[0][frame], [255])
                (masks / f"{frame:03d}.png").write_bytes(cv2.imencode(".png", mask)[1].tobytes())
