"""Train the fast preset on UCSD Ped2 and Ped1 and print the accuracy tables. It resumes where it stopped.

python benchmarks/accuracy.py datasets/ucsd
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from anomalib.data import UCSDped
from anomalib.engine import Engine
from jsonargparse import auto_cli
from runs import Run, auroc, kept, labels, spread, table, tested, trained

from anomalib_transanomaly import Comparison, Detector, PSNRPostProcessor, SlidingWindowPostProcessor, TransAnomaly

SCENES = ("UCSDped2", "UCSDped1")
FAST = "`fast`"
RETRAINED = {
    "retrained without the spatial transformer": {"spatial_depth": 0},
    "retrained with a decoder of 32 channels, for 1,000 iterations": {"decoder_width": 0, "iterations": 1000},
}
EXPORTS = {"f32": (None, "f32"), "`auto`": (None, "auto"), "`int8_ptq`": ("int8_ptq", "auto")}
PUBLISHED = ("TransAnomaly as published (checkpoint chosen on the test set)", "", 96.4, "", 86.7)


def scorings(model: TransAnomaly, seen: Comparison) -> dict[str, tuple[Any, Comparison]]:
    """Return the preset's scoring, and the same with each part taken out."""
    own = model.post_processor
    velocity, error = own.cues["velocity"], own.cues["error"]
    speeds = velocity(seen)
    same_everywhere = {
        "velocity": speeds.amax(dim=1, keepdim=True) / velocity.usual.amax(dim=1).mean(),
        "error": seen.cues["error"] * error.usual / error.usual.mean(),
    }
    any_direction = {"velocity": speeds.amax(dim=1, keepdim=True) / velocity.usual.amax(dim=1, keepdim=True)}

    def without(*cues: str) -> Comparison:
        return seen._replace(cues={name: values for name, values in seen.cues.items() if name not in cues})

    return {
        FAST: (own, seen),
        "without the prediction error": (own, without("error")),
        "without the velocity": (own, without("velocity")),
        "without its direction": (own, seen._replace(cues=seen.cues | any_direction)),
        "without the pace head": (own, without("pace")),
        "without the network: the velocity alone": (own, without("error", "pace")),
        "without what is usual at each place": (own, seen._replace(cues=seen.cues | same_everywhere)),
        "scored by frame PSNR": (PSNRPostProcessor(), seen),
        "scored by sliding windows, 64/32": (SlidingWindowPostProcessor(), seen),
    }


def measure(data: UCSDped, output: Path, seed: int = 0, **settings: Any) -> tuple[Run, Path]:
    """Train and test once, and return the result and the checkpoint."""
    folder = output / "-".join([data.category, *settings, str(seed)])
    checkpoint = trained(folder, data, seed, {"preset": "fast", **settings})
    return tested(checkpoint, data, scorings), checkpoint


def exported(data: UCSDped, run: Run, checkpoint: Path, compression: str | None, precision: str) -> Run:
    """Score a run's test frames again through an OpenVINO export."""
    root = checkpoint.with_name(f"{compression}-{precision}")

    def score() -> list[float]:
        options = {"compression_type": compression, "datamodule": data} if compression else {}
        path = Engine().export(TransAnomaly(), "openvino", root, ckpt_path=checkpoint, **options)
        detector, clips = Detector.load(path, precision=precision), dict.fromkeys(run["frames"]["video"])
        return [result.score for clip in clips for result in detector.score(data.root / data.category / "Test" / clip)]

    scores = kept(root / "scores.json", score)
    return {"frames": run["frames"] | {FAST: scores, "alarm": [each > 0.5 for each in scores]}}


def alarm_share(run: Run, *, anomalous: bool) -> float:
    """Return the share of anomalous, or of normal, test frames that alarm at the calibrated threshold."""
    return torch.tensor(run["frames"]["alarm"])[labels(run) == anomalous].float().mean().item()


def found_at_2_percent(run: Run) -> float:
    """Return one point of the ROC curve."""
    scores = torch.tensor(run["frames"][FAST])
    return (scores[labels(run)] > scores[~labels(run)].quantile(0.98)).float().mean().item()


def on_clips(run: Run, *, parity: int) -> float:
    """Return the AUROC on the odd- or even-numbered clips."""
    return auroc(run, FAST, min_max=False, chosen=[int(clip[-1]) % 2 == parity for clip in run["frames"]["video"]])


DETAILS: dict[str, Callable[[Run], float]] = {
    "`image_AUROC` on odd-numbered clips": partial(on_clips, parity=1),
    "`image_AUROC` on even-numbered clips": partial(on_clips, parity=0),
    "anomalous frames that alarm": partial(alarm_share, anomalous=True),
    "normal frames that alarm": partial(alarm_share, anomalous=False),
    "anomalous frames above the score that 2% of normal ones exceed": found_at_2_percent,
    "`pixel_AUROC`": lambda run: run["pixel_AUROC"],
    "`localisation_AUROC`": lambda run: run["localisation_AUROC"],
}


def scene_cells(data: UCSDped, output: Path, seeds: int) -> list[dict[str, list[str]]]:
    """Return one scene's cells of each table, by row."""
    runs, checkpoints = zip(*(measure(data, output, seed) for seed in range(seeds)), strict=True)
    scored = {name: (runs, name) for name in runs[0]["frames"] if name not in {"video", "label", "alarm"}}
    exports = {}
    if data.category == SCENES[0]:  # these change only the network, which adds next to nothing on Ped1
        scored |= {name: ([measure(data, output, **settings)[0]], FAST) for name, settings in RETRAINED.items()}
        exports = {name: exported(data, runs[0], checkpoints[0], *how) for name, how in EXPORTS.items()}
    return [
        {
            name: [spread([auroc(run, scoring, min_max=min_max) for run in each]) for min_max in (False, True)]
            for name, (each, scoring) in scored.items()
        },
        {name: [spread([value(run) for run in runs])] for name, value in DETAILS.items()},
        {
            name: [spread([auroc(run, FAST, min_max=False)], ".2%"), spread([alarm_share(run, anomalous=False)])]
            for name, run in {"checkpoint": runs[0], **exports}.items()
        },
    ]


def main(root: Path, output: Path = Path("results/accuracy"), seeds: int = 1) -> None:
    """Print the accuracy tables.

    Args:
        root: The UCSD data set.
        output: Where runs are kept.
        seeds: Runs of the preset on each scene. Retrained variants and exports have Ped2 and the first seed alone.
    """
    with redirect_stdout(sys.stderr):
        ped2, ped1 = (scene_cells(UCSDped(root, scene), output, seeds) for scene in SCENES)
    frames, details, exports = (
        [(name, *left[name], *right.get(name, ["", ""])) for name in left]
        for left, right in zip(ped2, ped1, strict=True)
    )
    print(table(("Frame AUROC, %", "Ped2 raw", "Ped2 min-max", "Ped1 raw", "Ped1 min-max"), [*frames, PUBLISHED]))
    print(table((f"{FAST}, %", "Ped2", "Ped1"), details))
    print(table(("Export, %", "Ped2 AUROC", "Ped2 false alarms", "Ped1 AUROC", "Ped1 false alarms"), exports))


if __name__ == "__main__":
    auto_cli(main)
