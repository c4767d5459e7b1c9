"""Train, export and score real cameras with the fast preset and no flags, and print one table. It resumes.

python benchmarks/sites.py SITES [--conditions FOLDER --ped2 CHECKPOINT]
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from anomalib.engine import Engine
from jsonargparse import auto_cli
from runs import kept, table, trained

from anomalib_transanomaly import Detector, MotionPostProcessor, TransAnomaly, VelocityCue, VideoFolder
from anomalib_transanomaly.runtime import Result
from anomalib_transanomaly.runtime.motion_events import MotionEvents
from anomalib_transanomaly.training.metrics import auroc
from anomalib_transanomaly.video import find_videos, open_video

Scored = dict[str, Any]
"""One video's ``rate``, ``length``, ``events``, and the ``frames`` that have ``scores``."""

NEAR_S = 2  # an event this close to a labelled frame is not false
LONG_S = 600  # longer videos are scored with skip_quiet, as `watch` would
HEADER = ("Site", "Detector", "AUROC", "Found", "Covered", "False events", "In event", "Alarming", "Camera events")
MOG2_WIDTH, MOG2_NORMAL_FRAMES = 320, 20_000
VAN_VIDEO, VAN_FROM_S, FAILS_AT_S = "Test004.mp4", 3, 4


def summarised(path: str, results: Iterator[Result]) -> Scored:
    """Keep what the measures need of a video's results."""
    frames, scores, events = [], [], {}
    for result in results:
        frames.append(result.frame)
        scores.append(result.score)
        for event in result.events:
            events.setdefault(event, result.time_s)
    video, fields = open_video(path), ("kind", "reason", "start_frame", "end_frame", "end_s", "box")
    found = [{name: getattr(event, name) for name in fields} | {"raised_s": at} for event, at in events.items()]
    return {"rate": video.rate, "length": video.count_frames(), "frames": frames, "scores": scores, "events": found}


def score_export(model: Path, folder: Path) -> dict[str, Scored]:
    """Score every video in a folder."""
    detectors = {is_long: Detector.load(model, skip_quiet=is_long) for is_long in (False, True)}
    videos = {path: open_video(path) for path in find_videos(folder)}
    return {
        Path(path).name: summarised(path, detectors[video.estimated_length > LONG_S * video.rate].score(path))
        for path, video in videos.items()
    }


def score_mog2(normal: Path, folder: Path) -> dict[str, Scored]:
    """Score by the share of foreground, with the same 1% of normal frames alarming and the same rule for events."""

    def shares(path: str, subtractor: Any, most: int | None = None) -> Iterator[tuple[Any, float]]:
        for frame in open_video(path).frames(0, most):
            scale = min(1, MOG2_WIDTH / frame.image.shape[1])
            mask = subtractor.apply(cv2.resize(frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
            yield frame, np.mean(cv2.medianBlur(mask, 3) == 255) + 1e-5  # shadows are 127

    paths, subtractor = find_videos(normal), cv2.createBackgroundSubtractorMOG2()
    usual = [
        share
        for path in paths
        for f, share in shares(path, subtractor, MOG2_NORMAL_FRAMES // len(paths))
        if f.index > 50
    ]
    threshold = np.quantile(usual, 0.99)

    def results(path: str) -> Iterator[Result]:
        events = MotionEvents(None, 3.0, open_video(path).rate)
        for frame, share in shares(path, subtractor):
            score = float(share / (share + threshold))
            result = Result(frame.index, frame.time_s, score, 0, 0.5, (1, 1), np.full((1, 1), score, np.float32))
            result.events = tuple(filter(None, [events.add(result)]))
            yield result

    return {Path(path).name: summarised(path, results(path)) for path in find_videos(folder)}


def export(checkpoint: Path, folder: Path, **arguments: Any) -> Path:
    """Return a checkpoint's OpenVINO export. A ``post_processor`` is calibrated on the ``datamodule``."""
    model = TransAnomaly(post_processor=arguments.pop("post_processor", True))
    path = folder / "weights/openvino/model.xml"
    return path if path.exists() else Engine().export(model, "openvino", folder, ckpt_path=checkpoint, **arguments)


def measures(videos: dict[str, Scored], runs: list[tuple[str, int, int]]) -> list[object]:
    """Return a row's cells, given the labelled runs as a video's name, a first frame and a last."""
    labelled, in_event, scores, truth, false, found = [], [], [], [], 0, 0
    for name, video in videos.items():
        labels, covered = np.zeros((2, video["length"]), bool)
        own, near = [(first, last) for each, first, last in runs if each == name], round(NEAR_S * video["rate"])
        for first, last in own:
            labels[first : last + 1] = True
        for event in video["events"]:
            covered[event["start_frame"] : event["end_frame"] + 1] = True
            false += not labels[max(0, event["start_frame"] - near) : event["end_frame"] + near + 1].any()
        found += sum(covered[first : last + 1].any() for first, last in own)
        labelled, in_event = [*labelled, labels], [*in_event, covered]
        scores, truth = scores + video["scores"], truth + labels[video["frames"]].tolist()
    labels, covered, truth = np.concatenate(labelled), np.concatenate(in_event), np.array(truth)

    def share(values: np.ndarray, spelling: str = ".0%") -> str:
        return format(values.mean(), spelling) if len(values) else ""

    area = f"{auroc(torch.tensor(scores), torch.tensor(truth)):.3f}" if 0 < truth.mean() < 1 else ""
    faults = sum(event["kind"] == "camera" for video in videos.values() for event in video["events"])
    alarming = share(np.array(scores)[~truth] > 0.5, ".1%")
    cells = [area, f"{found} of {len(runs)}" if runs else "", share(covered[labels]), false]
    return [*cells, share(covered[~labels], ".1%"), alarming, faults]


def site_rows(site: Path, output: Path, *, compare: bool) -> Iterator[list[object]]:
    """Yield a row for each folder to score and each detector."""
    data = VideoFolder(site / "normal")
    checkpoint = trained(output, data, 0, {"preset": "fast"})
    lines = [line.split(",") for line in (site / "labels.csv").read_text().split()[1:]]
    runs = [(name, int(first), int(last)) for name, first, last in lines]
    detectors: dict[str, Callable[[Path], dict[str, Scored]]] = {
        "`fast`": lambda folder: score_export(export(checkpoint, output / "fast"), folder)
    }
    if compare:
        flow_alone = {"post_processor": MotionPostProcessor(cues=[VelocityCue()]), "datamodule": data}
        detectors["without the network"] = lambda f: score_export(export(checkpoint, output / "flow", **flow_alone), f)
        detectors["MOG2"] = partial(score_mog2, site / "normal")
    for folder in sorted((each for each in site.iterdir() if each.is_dir() and each.name != "normal"), reverse=True):
        is_test = folder.name == "test"
        for number, (name, score) in enumerate(detectors.items()):
            if is_test or name != "without the network":
                videos = kept(output / f"{folder.name}-{number}.json", partial(score, folder))
                title = f"`{site.name}`" if is_test else f"`{site.name}/{folder.name}`"
                yield [title if number == 0 else "", name, *measures(videos, runs if is_test else [])]


def condition_rows(conditions: Path, checkpoint: Path, output: Path) -> Iterator[list[object]]:
    """Yield a row for each folder of altered Ped2 clips."""
    for folder in sorted(conditions.iterdir()):
        videos = kept(output / f"{folder.name}.json", partial(score_export, export(checkpoint, output), folder))
        faults = [event for video in videos.values() for event in video["events"] if event["kind"] == "camera"]
        van = videos.pop(VAN_VIDEO)["events"]
        others = sum(event["kind"] != "camera" for video in videos.values() for event in video["events"])
        alarming = np.mean([score > 0.5 for video in videos.values() for score in video["scores"]])
        if faults:
            delay_s = max(event["raised_s"] for event in faults) - FAILS_AT_S
            reasons = ", ".join(sorted({event["reason"] for event in faults}))
            yield [folder.name, others, "", "", f"{len(faults)}: {reasons}, within {delay_s:.1f} s"]
        else:
            is_found = any(event["kind"] == "motion" and event["end_s"] > VAN_FROM_S for event in van)
            yield [folder.name, others, f"{alarming:.1%}", "yes" if is_found else "no", 0]


def main(
    sites: Path,
    output: Path = Path("results/sites"),
    only: list[str] | None = None,
    compare: bool = True,
    conditions: Path | None = None,
    ped2: Path | None = None,
) -> None:
    """Print the table.

    Args:
        sites: A folder for each camera, with ``normal/``, ``test/`` and ``labels.csv``. Any other folder is normal.
        output: Where runs are kept.
        only: The sites to run.
        compare: Also score without the network's cues, and with OpenCV's background subtraction.
        conditions: A folder for each nuisance or failure, with three normal Ped2 clips and Test004 under it.
        ped2: The checkpoint to score those with.
    """
    chosen = [site for site in sorted(sites.iterdir()) if site.is_dir() and (only is None or site.name in only)]
    with redirect_stdout(sys.stderr):
        rows = [row for site in chosen for row in site_rows(site, output / site.name, compare=compare)]
        altered = list(condition_rows(conditions, ped2, output / "conditions")) if conditions and ped2 else []
    print(table(HEADER, rows))
    if altered:
        print(table(("Condition", "Other events, normal clips", "Alarming", "Van found", "Camera events"), altered))


if __name__ == "__main__":
    auto_cli(main)
