"""Our part of a checkpoint: the settings that rebuild the model."""

import pickle
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from .calibration import alarm_threshold
from .errors import UsageError
from .formats import FORMAT_VERSION, METADATA_KEY, check_format
from .post_processor import build_post_processor
from .presets import NETWORK_SETTINGS, Settings
from .scorer import Scorer
from .torch_model import TransAnomalyModel


def describe(settings: Settings) -> dict[str, Any]:
    """Return the entry to add to a checkpoint, in types that ``weights_only`` loading accepts."""
    return {METADATA_KEY: {"format_version": FORMAT_VERSION, "settings": asdict(settings)}}


def saved_settings(checkpoint: dict[str, Any], name: object) -> Settings:
    """Return the settings that a checkpoint was saved with."""
    return Settings(**check_format(checkpoint.get(METADATA_KEY), name)["settings"])


def overridden(saved: Settings, overrides: dict[str, Any]) -> Settings:
    """Apply a user's flags to saved settings, refusing those that the weights contradict."""
    for name in NETWORK_SETTINGS:
        if name in overrides and getattr(replace(saved, **overrides), name) != getattr(saved, name):
            raise UsageError(
                f"--model.{name} is {overrides[name]} but the checkpoint was trained with {getattr(saved, name)}; "
                "leave the flag out"
            )
    for name, part in (("adversarial_weight", "discriminator"), ("pace_weight", "pace head")):
        if name in overrides and bool(overrides[name]) != bool(getattr(saved, name)):
            raise UsageError(f"--model.{name} cannot add a {part} to a checkpoint or remove one; leave the flag out")
    return replace(saved, **overrides)


def fitted_state(state: dict[str, Tensor], saved: Settings, settings: Settings, model: nn.Module) -> dict[str, Tensor]:
    """Return a saved state for a model that was built with other scoring settings."""
    fresh, prefix = model.state_dict(), "post_processor."
    if saved.scorer() != settings.scorer():  # the old calibration means nothing now
        state = {name: value for name, value in state.items() if not name.startswith(prefix)}
        state |= {name: value for name, value in fresh.items() if name.startswith(prefix)}
    elif saved.false_alarm_rate != settings.false_alarm_rate and (scores := state[f"{prefix}normal_scores"]).numel():
        thresholds = [alarm_threshold(row, settings.false_alarm_rate) for row in scores.tolist()]
        state = state | {f"{prefix}thresholds": torch.tensor(thresholds)}
    return state


def rebuilt_scorer(state: dict[str, Tensor], saved: Settings, settings: Settings) -> Scorer:
    """Return a scorer with these settings and the saved weights."""
    scorer = Scorer(TransAnomalyModel(settings), build_post_processor(settings))
    state = fitted_state(state, saved, settings, scorer)
    scorer.load_state_dict({name: state[name] for name in scorer.state_dict()})
    return scorer


def on_cpu(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Move a checkpoint's tensors to the CPU: ``Engine.test`` cannot open CUDA tensors without a GPU."""
    return move_data_to_device(checkpoint, torch.device("cpu"))


def read_checkpoint(path: Path | str) -> dict[str, Any]:
    """Read a checkpoint onto the CPU without running any code in it."""
    try:
        with ZipFile(path) as archive:
            if archive.testzip():  # torch skips the checksums
                raise BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such checkpoint") from None
    except (BadZipFile, pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError, ValueError):
        raise UsageError(f"{path}: is damaged, or is not a TransAnomaly checkpoint") from None
    check_format(checkpoint.get(METADATA_KEY) if isinstance(checkpoint, dict) else None, path)
    return checkpoint


def load_for_scoring(checkpoint: dict[str, Any], name: object) -> Scorer:
    """Rebuild the parts of a checkpoint that scoring needs. Torch exports call this by name: do not move it."""
    settings = saved_settings(checkpoint, name)
    scorer = rebuilt_scorer(checkpoint["state_dict"], settings, settings)
    if not scorer.is_calibrated:
        raise UsageError(f"{name}: has no threshold, since it was saved without normal video at hand")
    return scorer.eval().requires_grad_(False)


class PickledScorer:
    """Unpickles as a scorer built from settings and weights, so that a torch export outlives changes to our classes."""

    def __init__(self, scorer: Scorer, settings: Settings, name: str) -> None:
        self._arguments = ({"state_dict": scorer.state_dict(), **describe(settings)}, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_for_scoring, self._arguments
