"""Containing what the Engine does to the results folder before any hook of the model runs."""

from pathlib import Path

from .calls import engine_arguments, engine_call
from .refusals import check_engine_call
from .versions import clear_way, is_version, refresh_latest

_ROOT = "transanomaly_root"


def before_workspace(model_name: str) -> None:
    """Note the user's results folder, and save a real ``latest`` folder, which the Engine would delete or fail on."""
    if arguments := engine_arguments("_setup_workspace"):
        engine = arguments["self"]
        root = vars(engine).setdefault(_ROOT, Path(engine._cache.args["default_root_dir"]))
        if arguments["versioned_dir"]:
            runs = root / model_name / arguments["dataset_name"] / arguments["category"]
            clear_way(runs / "latest", runs)


def after_workspace() -> None:
    """Point ``latest`` back at a checkpoint, and the Engine back at the results folder, or its runs would nest."""
    if (call := engine_call()) and (root := vars(engine := call[1]["self"]).get(_ROOT)):
        folder, engine._cache.args["default_root_dir"] = Path(engine._cache.args["default_root_dir"]), root
        if folder != root and call[0] in {"fit", "train"} and is_version(folder):
            refresh_latest(folder.parent)


def before_trainer() -> None:
    """Run in every ``Engine`` method, before it makes its Trainer and reads its data."""
    after_workspace()
    if call := engine_call():
        check_engine_call(*call)
