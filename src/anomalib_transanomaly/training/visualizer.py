"""What a test or a prediction leaves on disk: every frame's score, and pictures of each video."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
import torch
from anomalib.visualization import Visualizer
from lightning.pytorch import LightningModule, Trainer

from anomalib_transanomaly.data import ClipBatch
from anomalib_transanomaly.outputs.console import say
from anomalib_transanomaly.outputs.tables import ScoreTable
from anomalib_transanomaly.storage.saving import claim_folder
from anomalib_transanomaly.video import FileStems

from .module import CalibratedModule
from .pictures import frame_panels, score_curve

_WORST_FRAMES = 3


class _Row(NamedTuple):
    psnr: float
    score: float
    is_anomalous: bool
    label: bool


@dataclass
class _VideoResults:
    """One video's results. Pictures are kept encoded, with their scores."""

    rows: dict[int, _Row] = field(default_factory=dict)
    worst: list[tuple[float, bytes]] = field(default_factory=list)
    times: list[float | None] = field(default_factory=list)

    def keep_worst(self, *pictures: tuple[float, bytes]) -> None:
        self.worst = sorted([*self.worst, *pictures], reverse=True)[:_WORST_FRAMES]


class ClipVisualizer(Visualizer):
    """Writes ``scores.csv``, and each video's score curve and worst frames, to a new folder in the run's.

    Attributes:
        folder: Where the last test or prediction was written.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._videos: dict[str, _VideoResults] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:  # noqa: ARG002
        """Forget what a run that was interrupted has left."""
        self._videos = {}

    def on_test_batch_end(self, _: Trainer, module: LightningModule, outputs: object, *__: object) -> None:
        """Note a batch's scores, and draw its worst frame if that is among its video's worst so far."""
        batch, model = cast("ClipBatch", outputs), cast("CalibratedModule", module)
        if batch.video_path is None or batch.frames is None:
            return
        frames, scores, alarms = batch.frames.tolist(), batch["pred_score"].tolist(), batch["pred_label"].tolist()
        labels = [False] * len(frames) if batch.gt_label is None else batch.gt_label.tolist()
        columns = (batch.video_path, frames, batch["psnr"].tolist(), scores, alarms, labels)
        for video, frame, *row in zip(*columns, strict=True):
            self._videos.setdefault(str(video), _VideoResults()).rows[frame] = _Row(*row)
        at = int(np.argmax(scores))
        results = self._videos[str(batch.video_path[at])]
        if len(results.worst) < _WORST_FRAMES or scores[at] > results.worst[-1][0]:
            settings = model.settings
            window = (min(settings.window_size, settings.image_size), settings.window_stride)
            pixels = model.model.resize(batch.image[at, -1:])[0].cpu()
            caption = f"frame {frames[at]}, score {scores[at]:.2f}"
            panels = frame_panels(pixels, batch["prediction"][at].cpu(), window, caption)
            results.keep_worst((scores[at], cv2.imencode(".jpg", panels[..., ::-1])[1].tobytes()))

    on_predict_batch_end = on_test_batch_end  # type: ignore[assignment]

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:  # noqa: ARG002
        """Write the test's results."""
        self._write(trainer, "test", trainer.test_dataloaders)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:  # noqa: ARG002
        """Write the predictions."""
        self._write(trainer, "predict", trainer.predict_dataloaders)

    def _write(self, trainer: Trainer, stage: str, loader: object) -> None:
        for name, times in getattr(getattr(loader, "dataset", None), "times", {}).items():
            self._videos.setdefault(name, _VideoResults()).times = times
        videos, self._videos = _gather(self._videos, trainer.world_size), {}
        if not (trainer.is_global_zero and videos):
            return
        folder = self.folder = _new_folder(Path(trainer.default_root_dir), stage)
        with closing(ScoreTable(folder / "scores.csv")) as table:
            for name, results in videos.items():
                for frame, time_s in (
                    enumerate(results.times) if results.times else dict.fromkeys(sorted(results.rows)).items()
                ):
                    table.write_row(name, frame, time_s, results.rows[frame][:3] if frame in results.rows else None)
        stems = FileStems()
        drawn = [(name, results, folder / stems.take(name)) for name, results in videos.items() if results.worst]
        with ThreadPoolExecutor() as pool:  # OpenCV encodes while Matplotlib, which is not safe in threads, draws
            written = [pool.submit(_write_worst, results, stem) for _, results, stem in drawn]
            for each in drawn:
                _write_curve(*each)
        for future in written:
            future.result()
        say(f"Scores and pictures: {folder}")


def _gather(own: dict[str, _VideoResults], world_size: int) -> dict[str, _VideoResults]:
    """Merge every process's share of the videos."""
    shares: list[Any] = [own] * world_size
    if world_size > 1:
        torch.distributed.all_gather_object(shares, own)
    merged: dict[str, _VideoResults] = {}
    for name, share in (item for videos in shares for item in videos.items()):
        results = merged.setdefault(name, _VideoResults())
        results.rows |= share.rows
        results.keep_worst(*share.worst)
        results.times = max(results.times, share.times, key=len)
    return merged


def _new_folder(run: Path, stage: str) -> Path:
    return claim_folder(run / (f"{stage}-{number}" if number > 1 else stage) for number in count(1))


def _write_curve(name: str, results: _VideoResults, stem: Path) -> None:
    frames = sorted(results.rows)
    rows = [results.rows[frame] for frame in frames]
    curve = score_curve(Path(name).name, frames, [row.score for row in rows], [row.label for row in rows])
    curve.savefig(f"{stem}_scores.png", pil_kwargs={"compress_level": 1})


def _write_worst(results: _VideoResults, stem: Path) -> None:
    panels = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) for _, jpeg in results.worst]
    Path(f"{stem}_worst.png").write_bytes(cv2.imencode(".png", np.vstack(panels))[1].tobytes())  # type: ignore[arg-type]
