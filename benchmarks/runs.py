"""Training and scoring runs that are kept on disk, so that a stopped command resumes."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from anomalib.engine import Engine
from lightning.pytorch import Callback, Trainer, seed_everything
from timing import QUIET
from torch import Tensor

from anomalib_transanomaly import Comparison, PSNRPostProcessor, TransAnomaly
from anomalib_transanomaly.torch_model import signed, squared_error
from anomalib_transanomaly.training import metrics

NO_MODEL = "no model: frame PSNR against the last frame"
Run = dict[str, Any]
"""A test's metrics, and under ``frames`` a column for each way of scoring and ``video``, ``label`` and ``alarm``."""
Scorings = Callable[[TransAnomaly, Comparison], dict[str, tuple[Any, Comparison]]]
"""Names each post-processor to try, with what to hand it."""


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    """Return the result in ``path``, computing it first if it is not there."""
    if not path.exists():
        text = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(".partial")).write_text(text)
        partial.replace(path)
    return json.loads(path.read_text())


class Snapshots(Callback):
    """Saves the weights after some iterations."""

    def __init__(self, paths: dict[int, Path]) -> None:
        self._paths = paths

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Save if it is time."""
        if path := self._paths.get(trainer.global_step):
            trainer.save_checkpoint(path, weights_only=True)


def trained(folder: Path, data: Any, seed: int, settings: dict[str, Any], callbacks: Sequence[Callback] = ()) -> Path:
    """Return the last checkpoint of a run, training or resuming it if it has not ended."""

    def train() -> dict[str, Any]:
        seed_everything(seed)
        stopped = max(folder.glob("**/v*/weights/lightning/model.ckpt"), key=lambda p: p.stat().st_mtime, default=None)
        engine, started = Engine(default_root_dir=folder, callbacks=[*callbacks], **QUIET), time.perf_counter()
        engine.fit(TransAnomaly(**settings), datamodule=data, ckpt_path=stopped)
        checkpoint = Path(engine.best_model_path).resolve().relative_to(folder.resolve())
        return {"checkpoint": str(checkpoint), "seconds": time.perf_counter() - started}

    return folder / kept(folder / "trained.json", train)["checkpoint"]


class _Rescorer(Callback):
    """Scores each test batch in several ways, so that the network runs once for them all."""

    def __init__(self, scorings: Scorings) -> None:
        self.columns: dict[str, list[Any]] = defaultdict(list)
        self._scorings = scorings

    def on_test_start(self, _: Any, model: Any) -> None:
        model.post_processor.register_forward_pre_hook(lambda _, inputs: setattr(self, "_comparison", inputs[0]))

    def on_test_batch_end(self, _: Any, model: Any, batch: Any, *__: Any) -> None:
        last, frame = batch.image[:, -2], batch.image[:, -1]
        unchanged = Comparison(last, squared_error(signed(last), signed(frame)))
        scorings = self._scorings(model, self._comparison) | {NO_MODEL: (PSNRPostProcessor(), unchanged)}
        for name, (post_processor, comparison) in scorings.items():
            self.columns[name] += post_processor.forward(comparison).raw_score.tolist()
        self.columns["video"] += [Path(path).name for path in batch.video_path]
        self.columns["label"] += batch.gt_label.tolist()
        self.columns["alarm"] += batch.pred_label.tolist()


def tested(checkpoint: Path, data: Any, scorings: Scorings, **options: Any) -> Run:
    """Test a checkpoint, unless the result already lies beside it."""

    def test() -> Run:
        rescorer, model = _Rescorer(scorings), TransAnomaly(**{"visualizer": False} | options)
        engine = Engine(default_root_dir=checkpoint.parent, callbacks=[rescorer], devices=1, **QUIET)
        results = engine.test(model, datamodule=data, ckpt_path=checkpoint, verbose=False)
        return {**(results[0] if results else {}), "frames": rescorer.columns}

    return kept(checkpoint.with_suffix(".json"), test)


def regularity(run: Run, scoring: str) -> Tensor:
    """Return the paper's regularity of every frame."""
    raw, videos = torch.tensor(run["frames"][scoring]), np.array(run["frames"]["video"])
    return torch.cat([metrics.regularity(-raw[videos == video]) for video in dict.fromkeys(videos)])


def labels(run: Run) -> Tensor:
    """Return whether each frame is anomalous."""
    return torch.tensor(run["frames"]["label"])


def auroc(run: Run, scoring: str, *, min_max: bool, chosen: Any = slice(None)) -> float:
    """Return the frame AUROC of the raw scores, or of the paper's, on the ``chosen`` frames."""
    scores = -regularity(run, scoring) if min_max else torch.tensor(run["frames"][scoring])
    return metrics.auroc(scores[chosen], labels(run)[chosen]).item()


def spread(values: Sequence[float], spelling: str = ".1%") -> str:
    """Spell the mean of some values, and their range if they differ. Percentages lose their sign."""
    low, mean, high = (format(summary(values), spelling).removesuffix("%") for summary in (min, np.mean, max))
    return mean if low == high else f"{mean} ({low} to {high})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Spell a table in Markdown."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])
