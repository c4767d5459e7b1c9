"""Train the fast preset on UCSD Ped2 and Ped1 and print the accuracy tables.

    python benchmarks/accuracy.py datasets/ucsd

Each finished run is kept in the output folder, so the command resumes where it stopped.
"""

import json
import time
from collections import defaultdict
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from anomalib.data import UCSDped
from anomalib.engine import Engine
from jsonargparse import auto_cli
from lightning.pytorch import Callback, seed_everything
from sklearn.metrics import roc_auc_score

from anomalib_transanomaly import PSNRPostProcessor, SlidingWindowPostProcessor, TransAnomaly
from anomalib_transanomaly.torch_model import Comparison

SCENES = ("UCSDped2", "UCSDped1")
RETRAINED = {
    "fast": {},
    "300 iterations": {"iterations": 300},
    "300 iterations, without the spatial transformer": {"iterations": 300, "spatial_depth": 0},
    "300 iterations, predicting the frame, not its change": {"iterations": 300, "predict_change": False},
    "300 iterations, without varying the light": {"iterations": 300, "light_jitter": 0.0},
}
NO_MODEL = "no model: frame PSNR against the last frame"
PUBLISHED = "| TransAnomaly as published (checkpoint chosen on the test set) | | 96.4 | | 86.7 |"


class Rescorer(Callback):
    """Scores each test batch in several ways, so that one training run serves them all."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = defaultdict(list)

    def on_test_start(self, _: Any, model: Any) -> None:
        """Watch what the model hands to its post-processor."""
        model.post_processor.register_forward_pre_hook(lambda _, inputs: setattr(self, "comparison", inputs[0]))
        self.same_everywhere = deepcopy(model.post_processor)
        self.same_everywhere.usual = model.post_processor.usual.mean(dim=(2, 3), keepdim=True)

    def on_test_batch_end(self, _: Any, model: Any, batch: Any, *__: Any) -> None:
        """Note every variant's raw scores."""
        seen: Any = self.comparison
        unchanged = (batch.image[:, -1] - batch.image[:, -2]).square()
        variants = {
            "fast": (model.post_processor, seen),
            "without the prediction error": (model.post_processor, seen._replace(error=0 * seen.error)),
            "without the speed": (model.post_processor, seen._replace(flow=0 * seen.flow)),
            "without the pace head": (model.post_processor, seen._replace(pace=None)),
            "without what is usual at each place": (self.same_everywhere, seen),
            "scored by frame PSNR": (PSNRPostProcessor(), seen),
            "scored by the paper's sliding windows": (SlidingWindowPostProcessor(), seen),
            NO_MODEL: (PSNRPostProcessor(), Comparison(batch.image[:, -2], unchanged)),
        }
        for name, (post_processor, comparison) in variants.items():
            self.columns[name] += post_processor.raw(comparison)[0].tolist()
        self.columns["clip"] += [int(path[-3:]) for path in batch.video_path]
        self.columns["label"] += batch.gt_label.tolist()
        self.columns["alarm"] += batch.pred_label.tolist()


def measure(root: Path, scene: str, variant: str, seed: int, output: Path) -> dict[str, Any]:
    """Train and test once, or read the result of having done so."""
    folder = output / f"{scene}-{variant.replace(' ', '_')}-{seed}"
    if not (result := folder / "result.json").exists():
        seed_everything(seed)
        model, rescorer = TransAnomaly("fast", **RETRAINED[variant], visualizer=False), Rescorer()
        engine = Engine(default_root_dir=folder, callbacks=[rescorer], enable_progress_bar=False)
        started = time.perf_counter()
        engine.fit(model, datamodule=UCSDped(root, scene))
        timing = {"training_s": time.perf_counter() - started, "threads": torch.get_num_threads()}
        (metrics,) = engine.test(model, datamodule=UCSDped(root, scene))
        result.write_text(json.dumps({**metrics, **timing, "frames": rescorer.columns}))
    run = json.loads(result.read_text())
    return run | {"frames": {name: np.array(column) for name, column in run["frames"].items()}}


def auroc(run: dict[str, Any], scorer: str = "fast", *, min_max: bool = False, parity: int | None = None) -> float:
    """Return a run's frame AUROC, if asked on the odd or even clips alone or with each clip rescaled."""
    frames = run["frames"]
    scores = frames[scorer].copy()
    for clip in np.unique(frames["clip"]) if min_max else ():
        own = frames["clip"] == clip
        scores[own] = (scores[own] - scores[own].min()) / np.ptp(scores[own])
    chosen = slice(None) if parity is None else frames["clip"] % 2 == parity
    return roc_auc_score(frames["label"][chosen], scores[chosen])


def alarm_share(run: dict[str, Any], *, anomalous: bool) -> float:
    """Return the share of anomalous, or of normal, test frames that alarm at the calibrated threshold."""
    return run["frames"]["alarm"][run["frames"]["label"] == anomalous].mean()


def spread(values: list[float]) -> str:
    """Spell shares as percentages: their mean, and their range if they differ."""
    if not values:
        return ""
    low, mean, high = (f"{100 * summary(values):.1f}" for summary in (min, np.mean, max))
    return mean if low == high else f"{mean} ({low} to {high})"


def main(root: Path, output: Path = Path("results/accuracy"), seeds: int = 3) -> None:
    """Print the accuracy tables.

    Args:
        root: The UCSD data set.
        output: Where runs are kept.
        seeds: Runs of the preset on each scene. A variant that needs training of its own gets one, on Ped2.
    """
    runs = {("fast", scene): [measure(root, scene, "fast", seed, output) for seed in range(seeds)] for scene in SCENES}
    for variant in list(RETRAINED)[1:]:
        runs[variant, SCENES[0]] = [measure(root, SCENES[0], variant, 0, output)]
    print("\n| Frame AUROC, % | Ped2 raw | Ped2 min-max | Ped1 raw | Ped1 min-max |\n|---|---|---|---|---|")
    scorers = [name for name in runs["fast", SCENES[0]][0]["frames"] if name not in {"clip", "label", "alarm"}]
    rows = [(name, "fast", name) for name in scorers]
    rows[-1:-1] = [(name, name, "fast") for name in list(RETRAINED)[1:]]
    for title, variant, scorer in rows:
        cells = (
            spread([auroc(run, scorer, min_max=min_max) for run in runs.get((variant, scene), [])])
            for scene in SCENES
            for min_max in (False, True)
        )
        print(f"| {title} | {' | '.join(cells)} |")
    print(PUBLISHED)

    details = {
        "`image_AUROC`": lambda run: run["image_AUROC"],
        "the same on odd-numbered clips": lambda run: auroc(run, parity=1),
        "the same on even-numbered clips": lambda run: auroc(run, parity=0),
        "`pixel_AUROC`": lambda run: run["pixel_AUROC"],
        "anomalous frames that alarm": lambda run: alarm_share(run, anomalous=True),
        "normal frames that alarm": lambda run: alarm_share(run, anomalous=False),
    }
    print("\n| `fast`, % | Ped2 | Ped1 |\n|---|---|---|")
    for title, value in details.items():
        print(f"| {title} | {' | '.join(spread([value(run) for run in runs['fast', scene]]) for scene in SCENES)} |")
    for scene in SCENES:
        print(
            scene,
            "trained in",
            [f"{run['training_s']:.0f} s on {run['threads']} threads" for run in runs["fast", scene]],
        )


if __name__ == "__main__":
    auto_cli(main)
