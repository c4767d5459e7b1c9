"""Reading and writing checkpoints, and rebuilding a scorer from one."""

import pickle
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scoring.choice import choose_post_processor
from anomalib_transanomaly.scoring.parts import describe
from anomalib_transanomaly.scoring.post_processor import CalibratedPostProcessor
from anomalib_transanomaly.scoring.scorer import Scorer
from anomalib_transanomaly.settings import Settings
from anomalib_transanomaly.torch_model import TransAnomalyModel

from .formats import FORMAT_VERSION, METADATA_KEY, upgrade_checkpoint
from .saving import PARTIAL, replacing

Checkpoint = dict[str, Any]


def metadata(settings: Settings, post_processor: CalibratedPostProcessor, preset: str | None = None) -> Checkpoint:
    """Return the entry to add to a checkpoint, in types that ``weights_only`` loading accepts."""
    settings = replace(settings, **post_processor.settings())
    entry = {"preset": preset, "settings": asdict(settings), "post_processor": describe(post_processor)}
    return {METADATA_KEY: {"format_version": FORMAT_VERSION, **entry}}


def write_checkpoint(content: object, path: Path) -> None:
    """Write a torch file. If the process is killed meanwhile, the half-written file does not end in ``.ckpt``."""
    with replacing(path) as staged, staged.with_name(path.name + PARTIAL).open("wb") as file:
        torch.save(content, file)


def read_checkpoint(path: Path | str) -> Checkpoint:
    """Read a checkpoint onto the CPU, in the current format, without running any code in it."""
    try:
        with ZipFile(path) as archive:
            if archive.testzip():  # torch skips the checksums
                raise BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such checkpoint") from None
    except (BadZipFile, pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError, ValueError):
        raise UsageError(f"{path}: is damaged, or is not a TransAnomaly checkpoint") from None
    upgrade_checkpoint(checkpoint if isinstance(checkpoint, dict) else {}, path)
    return checkpoint


def load_scorer(checkpoint: Checkpoint, name: object) -> Scorer:
    """Rebuild the parts of a checkpoint that scoring needs."""
    upgrade_checkpoint(checkpoint, name)
    entry, state = checkpoint[METADATA_KEY], checkpoint["state_dict"]
    settings = Settings(**entry["settings"])
    scorer = Scorer(TransAnomalyModel(settings), choose_post_processor(settings, saved=entry["post_processor"]))
    scorer.load_state_dict({name: state[name] for name in scorer.state_dict()})
    if not scorer.is_calibrated:
        raise UsageError(f"{name}: has no threshold, since it was saved without normal video at hand")
    return scorer.eval().requires_grad_(False)
