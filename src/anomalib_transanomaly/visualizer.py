"""What a test or a prediction leaves on disk: every frame's score, and pictures of each video."""

from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from anomalib.visualization import Visualizer
from lightning.pytorch import Trainer

from .deploy.detector import warn_if_nearly_all
from .deploy.tables import ScoreTable
from .pictures import frame_panels, score_curve
from .video import FileStems

_WORST_FRAMES = 3


class _Row(NamedTuple):
    psnr: float
    score: float
    is_anomalous: bool
    label: bool


@dataclass
class _Seen:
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
        self._videos: dict[str, _Seen] = {}

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any, **__: Any) -> None:  # noqa: ARG002
        """Note a batch's scores, and draw its worst frame if that is among its video's worst so far."""
        batch = outputs
        if batch.video_path is None or batch.frames is None:
            return
        labels = torch.zeros_like(batch.pred_label) if batch.gt_label is None else batch.gt_label
        columns = (batch.frames, batch.psnr, batch.pred_score, batch.pred_label, labels)
        for video, frame, *row in zip(batch.video_path, *(column.tolist() for column in columns), strict=True):
            self._videos.setdefault(str(video), _Seen()).rows[frame] = _Row(*row)
        at = int(batch.pred_score.argmax())
        seen, score = self._videos[str(batch.video_path[at])], batch.pred_score[at].item()
        if len(seen.worst) < _WORST_FRAMES or score > seen.worst[-1][0]:
            settings = pl_module.settings
            window = (min(settings.window_size, settings.image_size), settings.window_stride)
            frame = pl_module.model.resize(batch.image[at, -1:])[0].cpu()
            caption = f"frame {batch.frames[at]}, score {score:.2f}"
            panels = frame_panels(frame, batch.prediction[at].cpu(), window, caption)
            seen.keep_worst((score, cv2.imencode(".jpg", panels[..., ::-1])[1].tobytes()))

    on_predict_batch_end = on_test_batch_end

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:  # noqa: ARG002
        """Write the test's results."""
        self._write(trainer, "test", trainer.test_dataloaders)

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:  # noqa: ARG002
        """Write the predictions."""
        self._write(trainer, "predict", trainer.predict_dataloaders)

    def _write(self, trainer: Trainer, stage: str, loader: Any) -> None:
        for name, times in getattr(getattr(loader, "dataset", None), "times", {}).items():
            self._videos.setdefault(name, _Seen()).times = times
        videos, self._videos = _gather(self._videos, trainer.world_size), {}
        if not (trainer.is_global_zero and videos):
            return
        folder = self.folder = _new_folder(Path(trainer.default_root_dir), stage)
        with ScoreTable(folder / "scores.csv") as table:
            for name, seen in videos.items():
                for frame, time_s in enumerate(seen.times) if seen.times else dict.fromkeys(sorted(seen.rows)).items():
                    table.add(name, frame, time_s, seen.rows[frame][:3] if frame in seen.rows else None)
        stems = FileStems()
        for name, seen in videos.items():
            if stage == "predict":
                warn_if_nearly_all(name, sum(row.is_anomalous for row in seen.rows.values()), len(seen.rows))
            if seen.worst:
                _draw(name, seen, folder, stems.take(name))
        print(f"Scores and pictures: {folder}", flush=True)


def _gather(own: dict[str, _Seen], world_size: int) -> dict[str, _Seen]:
    """Merge every process's share of the videos."""
    shares: list[Any] = [own] * world_size
    if world_size > 1:
        torch.distributed.all_gather_object(shares, own)
    merged: dict[str, _Seen] = {}
    for name, share in (item for videos in shares for item in videos.items()):
        seen = merged.setdefault(name, _Seen())
        seen.rows |= share.rows
        seen.keep_worst(*share.worst)
        seen.times = max(seen.times, share.times, key=len)
    return merged


def _new_folder(run: Path, stage: str) -> Path:
    candidates = (run / (f"{stage}-{number}" if number > 1 else stage) for number in count(1))
    folder = next(candidate for candidate in candidates if not candidate.exists())
    folder.mkdir(parents=True)
    return folder


def _draw(name: str, seen: _Seen, folder: Path, stem: str) -> None:
    frames = sorted(seen.rows)
    rows = [seen.rows[frame] for frame in frames]
    curve = score_curve(Path(name).name, frames, [row.score for row in rows], [row.label for row in rows])
    curve.savefig(folder / f"{stem}_scores.png")
    panels = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) for _, jpeg in seen.worst]
    (folder / f"{stem}_worst.png").write_bytes(cv2.imencode(".png", np.vstack(panels))[1].tobytes())  # type: ignore[arg-type]
