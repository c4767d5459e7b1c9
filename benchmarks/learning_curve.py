"""Train one configuration, and print how well it predicts and detects as it learns. It resumes where it stopped.

python benchmarks/learning_curve.py configs/ped2_paper_narrow.yaml
"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from anomalib.data import get_datamodule
from jsonargparse import auto_cli
from runs import NO_MODEL, Run, Snapshots, auroc, spread, table, tested, trained

from anomalib_transanomaly import Comparison, PSNRPostProcessor, SlidingWindowPostProcessor, TransAnomaly
from anomalib_transanomaly.scoring.filters import Mean

FRAME, EVEN = "whole frame", "64/32, every pixel counting alike"
PAIRS = ((16, 8), (16, 16), (32, 8), (32, 16), (32, 32), (64, 16), (64, 32), (64, 64), (128, 32), (128, 64), (128, 128))


def scorings(model: TransAnomaly, seen: Comparison) -> dict[str, tuple[Any, Comparison]]:
    """Return the ways of scoring to compare. Pairs are named for frames of 256 pixels, and scaled to the model's."""
    settings = model.settings

    def windows(size: int, stride: int) -> SlidingWindowPostProcessor:
        return SlidingWindowPostProcessor(*(max(1, each * settings.image_size // 256) for each in (size, stride)))

    overlapping = windows(64, 32)
    along_a_side = Mean(overlapping.window_size, overlapping.window_stride).matrix(settings.image_size).sum(axis=0)
    coverage = torch.tensor(np.outer(along_a_side, along_a_side) / along_a_side.mean() ** 2).to(seen.error)
    return {
        FRAME: (PSNRPostProcessor(), seen),
        **{f"{size}/{stride}": (windows(size, stride), seen) for size, stride in PAIRS},
        EVEN: (overlapping, seen._replace(error=seen.error / coverage)),
    }


def aurocs(run: Run, *names: str) -> list[str]:
    """Spell the min-max and the raw AUROC of each way of scoring."""
    return [spread([auroc(run, name, min_max=min_max)]) for name in names for min_max in (True, False)]


def mean_psnr(run: Run, scoring: str) -> str:
    """Spell the mean PSNR of the test frames."""
    return f"{-np.mean(run['frames'][scoring]):.1f}"


def main(
    training: Path,
    settings: dict[str, Any] | None = None,
    data: dict[str, Any] | None = None,
    snapshots: Sequence[int] = (500, 1000, 2000, 3500),
    windows: str = "128/64",
    output: Path | None = None,
) -> None:
    """Print the curve, and every pair of windows on the last checkpoint.

    Args:
        training: The model and the data, as ``anomalib train --config`` takes them.
        settings: Of the model, in place of that file's.
        data: Arguments of the datamodule, likewise.
        snapshots: The iterations after which the weights are tested, besides the last.
        windows: The size and stride to show in the curve.
        output: Where the run is kept; ``results/curves/<training>`` unless given.
    """
    config = yaml.safe_load(training.read_text(encoding="utf-8"))
    config["data"]["init_args"] |= data or {}
    chosen, datamodule = config["model"]["init_args"] | (settings or {}), get_datamodule(config)
    folder = output or Path("results/curves", training.stem)
    paths = {step: folder / f"snapshots/{step}.ckpt" for step in snapshots if step < chosen["iterations"]}
    with redirect_stdout(sys.stderr):
        last = trained(folder, datamodule, config.get("seed_everything", 0), chosen, [Snapshots(paths)])
        paths[chosen["iterations"]] = last
        runs = {step: tested(path, datamodule, scorings, evaluator=False) for step, path in paths.items()}
    final = runs[chosen["iterations"]]
    rows = [("no model: the last frame again", mean_psnr(final, NO_MODEL), *aurocs(final, NO_MODEL), "", "")]
    rows += [(f"{step:,}", mean_psnr(run, FRAME), *aurocs(run, FRAME, windows)) for step, run in runs.items()]
    columns = (f"{name}, {protocol}" for name in ("Frame PSNR", "Windows") for protocol in ("min-max", "raw"))
    print(table(("Iterations", "PSNR, dB", *columns), rows))
    names = [name for name in final["frames"] if name not in {"video", "label", "alarm", NO_MODEL}]
    print(table(("Size/stride", "Min-max AUROC, %", "Raw AUROC, %"), [(name, *aurocs(final, name)) for name in names]))


if __name__ == "__main__":
    auto_cli(main)
