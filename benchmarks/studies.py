"""Rerun the experiments of the paper's section IV, and write their tables and plots. It resumes where it stopped.

python benchmarks/studies.py configs/ped2_fast_wide.yaml
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from anomalib.data import get_datamodule
from anomalib.pipelines.components.utils import get_iterator_from_grid_dict
from jsonargparse import auto_cli
from matplotlib.figure import Figure
from runs import NO_MODEL, Run, Snapshots, auroc, labels, regularity, spread, table, tested, trained

from anomalib_transanomaly import Comparison, PSNRPostProcessor, SlidingWindowPostProcessor, TransAnomaly
from anomalib_transanomaly.settings import resolve
from anomalib_transanomaly.training.metrics import score_gap

FRAME = "whole frame"
PLAN = Path(__file__).resolve().parents[1] / "configs/studies.yaml"
_PICTURE_WINDOW = 64  # the size and the stride in the paper's figure 8


@dataclass(frozen=True)
class Study:
    """One experiment: for each value that is varied, a run of each seed and the scoring to read from it."""

    title: str
    varied: str
    rows: dict[str, tuple[list[Run], str]]

    def aurocs(self, *, min_max: bool) -> list[list[float]]:
        """Return each row's AUROCs."""
        return [[auroc(run, scoring, min_max=min_max) for run in runs] for runs, scoring in self.rows.values()]

    def markdown(self) -> str:
        """Return the table."""
        gaps = [[score_gap(regularity(run, by), labels(run)).item() for run in runs] for runs, by in self.rows.values()]
        columns = (map(spread, self.aurocs(min_max=min_max)) for min_max in (True, False))
        rows = zip(self.rows, *columns, (spread(gap, ".3f") for gap in gaps), strict=True)
        return f"### {self.title}\n\n{table((self.varied, 'Min-max AUROC, %', 'Raw AUROC, %', 'Score gap'), rows)}"


class Laboratory:
    """Runs a plan's studies on one data set and preset. Studies that need the same run share it."""

    def __init__(self, config: dict[str, Any], plan: dict[str, Any], output: Path, seeds: Sequence[int]) -> None:
        self._data = get_datamodule(config)
        self._base = {"preset": "paper"} | config["model"].get("init_args", {}) | plan["every_run"]
        self._settings = resolve(self._base["preset"], {k: v for k, v in self._base.items() if k != "preset"})
        self._plan, self._seeds = plan, seeds
        self._output = output / f"{self._settings.iterations}-iterations"

    def studies(self) -> Iterator[Study]:
        """Yield every study, running what is missing."""
        snapshots, base = zip(*map(self._base_run, self._seeds), strict=True)
        for title, grid in self._plan["retrained"].items():
            points = [dict(point) for point in get_iterator_from_grid_dict(grid)]
            rows = {", ".join(map(str, point.values())): (self._varied(point) or [*base], FRAME) for point in points}
            yield Study(title, ", ".join(f"`{name}`" for name in points[0]), rows)
        scorings = [name for name in base[0]["frames"] if name not in {"video", "label", "alarm"}]
        yield Study(
            "Windows", "Size/stride", {name.replace(NO_MODEL, "no model"): ([*base], name) for name in scorings}
        )
        rows = {str(step): ([each[step] for each in snapshots], FRAME) for step in snapshots[0]}
        yield Study("Iterations", "Iterations", rows | {str(self._settings.iterations): ([*base], FRAME)})

    def localisation(self) -> str:
        """Return the table of the pixel metrics, if the data has masks."""
        base = [self._base_run(seed)[1] for seed in self._seeds]
        names = [name for name in ("pixel_AUROC", "localisation_AUROC") if name in base[0]]
        rows = [(f"`{name}`", spread([run[name] for run in base])) for name in names]
        return f"### Localisation\n\n{table(('By prediction error alone', '%'), rows)}" if rows else ""

    def _base_run(self, seed: int) -> tuple[dict[int, Run], Run]:
        folder = self._output / f"base-{seed}"
        steps = (max(1, round(share * self._settings.iterations)) for share in self._plan["snapshots"])
        paths = {step: folder / f"snapshots/{step}.ckpt" for step in steps}
        checkpoint = trained(folder, self._data, seed, self._base, [Snapshots(paths)])
        picture = {"visualizer": True, "window_size": _PICTURE_WINDOW, "window_stride": _PICTURE_WINDOW}
        final = tested(checkpoint, self._data, self._with_windows, **picture)
        return {step: tested(path, self._data, _whole_frame, evaluator=False) for step, path in paths.items()}, final

    def _varied(self, point: dict[str, Any]) -> list[Run]:
        """Return the runs of a grid's point, or none if it is the base."""
        scale = self._settings.intensity_weight
        values = {name: value * scale if name.endswith("_weight") else value for name, value in point.items()}
        changes = {name: value for name, value in values.items() if value != getattr(self._settings, name)}
        name = "-".join(f"{name}={value}" for name, value in changes.items())
        checkpoints = (
            trained(self._output / f"{name}-{seed}", self._data, seed, self._base | changes) for seed in self._seeds
        )
        return [tested(each, self._data, _whole_frame, evaluator=False) for each in checkpoints] if changes else []

    def _with_windows(self, model: TransAnomaly, seen: Comparison) -> dict[str, tuple[Any, Comparison]]:
        windows = {
            f"{size}/{stride}": SlidingWindowPostProcessor(size, stride) for size, stride in self._plan["windows"]
        }
        return _whole_frame(model, seen) | {name: (each, seen) for name, each in windows.items()}


def _whole_frame(_: TransAnomaly, seen: Comparison) -> dict[str, tuple[Any, Comparison]]:
    return {FRAME: (PSNRPostProcessor(), seen)}


def plot(studies: Sequence[Study]) -> Figure:
    """Plot each study on one scale: a dot for each seed and a dash for their mean."""
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    widths = [len(study.rows) + 1 for study in studies]
    panels = figure.subplots(1, len(studies), sharey=True, width_ratios=widths)
    for axes, study in zip(panels, studies, strict=True):
        values, places = 100 * np.array(study.aurocs(min_max=True)), np.arange(len(study.rows))
        axes.plot(places, values, "o", color="tab:blue", markersize=3, alpha=0.6)
        axes.plot(places, values.mean(axis=1), "_", color="black", markersize=14)
        axes.set_xticks(places, list(study.rows), rotation=60 if max(map(len, study.rows)) > 2 else 0)
        axes.set(title=study.title, xlabel=study.varied.replace("`", "").replace("_weight", ""))
        axes.set_xlim(-0.6, len(places) - 0.4)
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("Min-max AUROC, %")
    return figure


def main(
    training: Path,
    plan: Path = PLAN,
    output: Path | None = None,
    iterations: int | None = None,
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """Write ``studies.md`` and ``studies.png``.

    Args:
        training: The preset and the data, as ``anomalib train --config`` takes them.
        plan: The studies.
        output: Where runs and results are kept; ``results/studies/<training>`` unless given.
        iterations: The length of each run, in place of the preset's.
        seeds: Each setting is trained once with each.
    """
    output = output or Path("results/studies", training.stem)
    settings, studied = (yaml.safe_load(path.read_text(encoding="utf-8")) for path in (training, plan))
    if iterations:
        studied["every_run"]["iterations"] = iterations
    laboratory = Laboratory(settings, studied, output, seeds)
    studies = list(laboratory.studies())
    (output / "studies.md").write_text("\n".join([*map(Study.markdown, studies), laboratory.localisation()]))
    plot(studies).savefig(output / "studies.png", dpi=90)
    print(f"Tables and plots: {output / 'studies.md'}, {output / 'studies.png'}")


if __name__ == "__main__":
    auto_cli(main)
