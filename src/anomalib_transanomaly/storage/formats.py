"""Format versions, and the one place where files of an older format become current."""

from collections.abc import Collection
from typing import Any

from anomalib_transanomaly.errors import UsageError

FORMAT_VERSION = 2
METADATA_KEY = "transanomaly"
"""Under this key a checkpoint, and an OpenVINO graph's runtime information, hold our metadata."""

# Format 1 did not measure it. These are what calibration measures on UCSD Ped2, rounded up.
_MOTION_DB_PER_DOUBLING, _PSNR_DB_PER_DOUBLING = 9.0, 5.5


def format_version(metadata: object, name: object) -> int:
    """Return a file's format version, if this release can read the file."""
    if not (isinstance(metadata, dict) and isinstance(version := metadata.get("format_version"), int)):
        raise UsageError(f"{name}: was not saved by TransAnomaly")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{name}: has format {version} and this release reads up to {FORMAT_VERSION}; upgrade anomalib-transanomaly"
        )
    return version


def upgrade_checkpoint(checkpoint: dict[str, Any], name: object) -> None:
    """Bring a checkpoint, or the content of a torch export, to the current format, in place."""
    metadata: Any = checkpoint.get(METADATA_KEY)
    if format_version(metadata, name) == FORMAT_VERSION:
        return
    state, scoring = checkpoint["state_dict"], metadata["settings"]["scoring"]
    kind = {"psnr": "PSNR", "sliding_window": "SlidingWindow", "motion": "Motion"}[scoring]
    post_processor, db_per_doubling = _stock_part(f"{kind}PostProcessor"), _PSNR_DB_PER_DOUBLING
    if scoring == "motion":
        post_processor["arguments"]["cues"] = [_stock_part(f"{cue}Cue") for cue in ("Error", "Speed", "Pace")]
        db_per_doubling = _MOTION_DB_PER_DOUBLING
        error, speed = state.pop("post_processor.usual").split(1, dim=1)
        for cue, usual in {"error": error, "speed": speed, "pace": error.new_ones(1, 1, 1, 1)}.items():
            state[f"post_processor.cues.{cue}.usual"] = usual
    state["post_processor.db_per_doubling"] = state["post_processor.thresholds"].new_tensor(db_per_doubling)
    state["post_processor.routine"] = state["post_processor.thresholds"].new_empty(0).byte()
    preset = checkpoint.get("hyper_parameters", {}).pop("preset", None)
    metadata |= {"format_version": 2, "preset": preset, "post_processor": post_processor}
    metadata |= {"arguments": {}, "unsaved_arguments": []}


def upgrade_manifest(manifest: Any, outputs: Collection[str], name: object) -> dict[str, Any]:
    """Return an OpenVINO export's manifest in the current format, given the names of its step graph's outputs."""
    if format_version(manifest, name) == FORMAT_VERSION:
        return manifest
    # Its scene is inside the graph, but for the thresholds, and the parts of its state have numbers for names.
    scene = {key: manifest[key] for key in ("frame_rate", "false_alarm_rate", "normal_scores")}
    is_motion = manifest["normal_scores"][0] == manifest["normal_scores"][1]  # its score is its map's peak
    scene["db_per_doubling"] = _MOTION_DB_PER_DOUBLING if is_motion else _PSNR_DB_PER_DOUBLING
    state = sorted(output.removeprefix("encoding_") for output in outputs if output.startswith("encoding_"))
    return {"format_version": 2, "scene": scene | {"usual": {}, "ignored": None, "routine": ""}, "state": state}


def _stock_part(kind: str) -> dict[str, Any]:
    return {"part": kind, "module": "anomalib_transanomaly", "arguments": {}}
