"""Refusing by name what anomalib would drop without a word, or fail on late and obscurely."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anomalib.metrics import Evaluator
from lightning.pytorch import Callback

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import is_url, shown_name
from anomalib_transanomaly.video.discovery import VIDEO_SUFFIXES
from anomalib_transanomaly.video.folder import is_image

from .calls import flags_of

if TYPE_CHECKING:
    from anomalib.cli.cli import AnomalibCLI

_EXPORT_ARGUMENTS = {  # the export types that use each
    "compression_type": {"openvino"},
    "input_size": {"openvino", "onnx"},
    "onnx_kwargs": {"onnx"},
    "ov_args": set(),
    "ov_kwargs": set(),
    "metric": set(),  # INT8_ACQ compares with the float model, and reads no labels
}


def check_flags(cli: "AnomalibCLI") -> None:
    """Check the command line of an ``AnomalibCLI``, before any of it is printed or saved."""
    flags, parser = flags_of(cli), cli.subcommand_parsers[cli.subcommand]
    for name, value in flags.items():
        flag = name.replace(".init_args", "")
        group = flag.partition(".")[0]
        if group in {"data", "ckpt_path"} and isinstance(value, str | Path) and is_url(value):
            raise UsageError(
                f"--{flag} is {shown_name(value)}, and must be a file or a folder. A URL goes to `transanomaly score`"
            )
        if group in {"optimizer", "lr_scheduler"} and value is not None:
            raise UsageError(f"--{group} cannot serve two networks; use --model.learning_rate and --model.schedule")
        if flag.startswith("ov_kwargs.") and value != parser.get_default(name):
            raise UsageError(f"--{flag} has no use in TransAnomaly's export; leave it out")


def check_engine_call(method: str, arguments: dict[str, Any]) -> None:
    """Check the arguments of an ``Engine`` method, before it acts on them."""
    if method == "predict" and arguments["data_path"] is not None:
        _check_data_path(os.fspath(arguments["data_path"]))
    if method == "export":
        kind = arguments["export_type"].value
        for name, kinds in _EXPORT_ARGUMENTS.items():
            if arguments[name] and kind not in kinds:
                raise UsageError(f"{name} has no use in TransAnomaly's {kind} export; leave it out")
    if method == "train" and arguments["ckpt_path"]:
        strategy = arguments["self"]._cache.args.get("strategy")
        start = str(getattr(strategy, "_start_method", strategy))
        if any(way in start for way in ("spawn", "fork", "notebook")):
            raise UsageError(
                f"With the strategy {start}, train would test ckpt_path's old weights; resume with fit, and then test"
            )


def _check_data_path(path: str) -> None:
    """Refuse video here, since the Engine reads the path as still images before the model has a say."""
    files = Path(path).rglob("*") if Path(path).is_dir() else [Path(path)]
    if is_url(path) or any(file.suffix.lower() in VIDEO_SUFFIXES and not is_image(file) for file in files):
        raise UsageError(
            f"{shown_name(path)}: anomalib reads a bare path as still images. Give a video as --data VideoFile "
            "--data.path PATH, or in Python as dataset=VideoFile(path)"
        )


def check_validation(evaluator: Evaluator | None, callbacks: Iterable[Callback]) -> None:
    """Refuse to validate on labels, or to steer by a test metric: validation is on held-out normal video."""
    if evaluator is None:
        return
    names = [str(each.name) for each in evaluator.val_metrics if {"gt_label", "gt_mask"} & set(vars(each)["fields"])]
    monitored = {getattr(callback, "monitor", None) for callback in callbacks}
    names += [str(metric.name) for metric in evaluator.test_metrics if metric.name in monitored]
    if names:
        raise UsageError(
            f"{names[0]} needs labels, but validation is on held-out normal video, so that test labels choose no "
            "checkpoint. Keep it in test_metrics, and monitor val_psnr"
        )
