"""The hooks through which the model adapts a run, and takes its settings from a checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from anomalib.data import VideoBatch
from lightning.pytorch import Callback
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import move_data_to_device

from anomalib_transanomaly.data import ClipBatch
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scoring.choice import choose_post_processor, gives_same_raw_scores
from anomalib_transanomaly.scoring.parts import rebuild
from anomalib_transanomaly.scoring.post_processor import CalibratedPostProcessor
from anomalib_transanomaly.settings import Settings, overridden, resolve
from anomalib_transanomaly.storage import checkpoint as checkpoints
from anomalib_transanomaly.storage.formats import METADATA_KEY, upgrade_checkpoint
from anomalib_transanomaly.training.module import CalibratedModule

from . import subclasses, workspace
from .calls import engine_arguments
from .command import constructing
from .stock_data import batch_sizes
from .trainer import adapt

_POST_PROCESSOR = "post_processor."
_FOREIGN_POST_PROCESSOR = (
    "--model.post_processor must derive from CalibratedPostProcessor; --model.scoring picks a stock one by name"
)


class HostedModule(CalibratedModule):
    """What ``TransAnomaly`` does only because of how anomalib and Lightning work.

    Attributes:
        overrides: The settings that the user gave. They apply on top of a preset's or a checkpoint's.
        saved_as: The checkpoint in its run's folder, if this model was trained into it.
    """

    overrides: dict[str, Any]
    saved_as: Path | None

    def build_networks(self) -> None:
        """Make the networks that ``settings`` describes."""
        raise NotImplementedError

    def configure_post_processor(self) -> CalibratedPostProcessor | None:
        """Return a subclass's own post-processor, or None for the one that ``scoring`` names."""
        return None

    @contextmanager
    def building(self, preset: str | None, given: dict[str, Any], post_processor: object) -> Iterator[None]:
        """Wrap anomalib's constructor, then build the model from what the user gave."""
        before = subclasses.attribute_names(self)
        with constructing():
            yield
            own = self.configure_post_processor() if post_processor is True else post_processor
            if not isinstance(own, CalibratedPostProcessor | None):
                raise UsageError(_FOREIGN_POST_PROCESSOR)
            self._given_preset, self.saved_as = preset, None
            self._data_overrides: dict[str, Any] = {}
            self.overrides = (own.settings() if own else {}) | given
            self.hparams["preset"] = preset or "paper"
            self.settings = resolve(self.hparams["preset"], self.overrides)
            self.build_networks()
            self._choose_post_processor(own)
        self._inherited = subclasses.attribute_names(self) - before | {"_inherited"}

    def _choose_post_processor(self, own: CalibratedPostProcessor | None, saved: dict[str, Any] | None = None) -> None:
        self.post_processor = choose_post_processor(self.settings, own, saved)
        self._chosen = [self.post_processor]  # in a list, or torch would register it a second time
        self._has_own_post_processor = own is not None

    def _take_assigned_components(self) -> None:
        """Follow what the user has put in place of the model's components since it was made."""
        if self.pre_processor is not None or "configure_pre_processor" in subclasses.own_methods(type(self)):
            raise UsageError("TransAnomaly resizes frames itself and takes no pre_processor; see train_augmentations")
        if (assigned := self.post_processor) is not self._chosen[0]:
            if not isinstance(assigned, CalibratedPostProcessor):
                raise UsageError(_FOREIGN_POST_PROCESSOR)
            self.overrides |= assigned.settings()
            self.settings = replace(self.settings, **assigned.settings())
            self._choose_post_processor(assigned)

    # The Engine reads these two at the only moments when it can still be steered.

    @property
    def name(self) -> str:
        """The class's name."""
        workspace.before_workspace(type(self).__name__)
        return type(self).__name__

    @classmethod
    def checkpoint_safe_globals(cls) -> Sequence[Any]:
        """Return no types: our checkpoints hold plain ones."""
        workspace.before_trainer()
        return ()

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        """Adapt the run to this model; this is the first hook that sees the Trainer."""
        adapt(self.trainer, self)
        self._take_assigned_components()
        self._data_overrides = batch_sizes(getattr(self.trainer, "datamodule", None), self.overrides)
        self.settings = replace(self.settings, **self._data_overrides)
        return super().configure_callbacks()

    def _on_before_batch_transfer(self, batch: Any, dataloader_idx: int = 0) -> Any:
        """Give the batches of a user's own loader our fields too. The public hook would warn beside a datamodule."""
        batch = super()._on_before_batch_transfer(batch, dataloader_idx)
        return ClipBatch.of(batch) if isinstance(batch, VideoBatch) else batch

    # Checkpoints

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        """Load a checkpoint without running any code in it, whatever the caller asks for."""
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        if call := engine_arguments("export"):  # it would drop the user's model, and with it their flags
            model = deepcopy(call["model"]).cpu()
            model.on_load_checkpoint(checkpoint)
            model.load_state_dict(checkpoint["state_dict"])
            return model
        entry, parameters = checkpoint[METADATA_KEY], subclasses.own_parameters(cls)
        for name in entry["unsaved_arguments"]:
            if name in parameters and name not in kwargs:
                raise UsageError(f"{checkpoint_path}: could not keep the argument {name}; give it again")
        own = {name: rebuild(each) for name, each in entry["arguments"].items() if name in parameters}
        kwargs = own | kwargs | {"weights_only": True}
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the weights calibrated, with their settings, and on the CPU so that any machine opens them."""
        super().on_save_checkpoint(checkpoint)
        self.calibrate()
        checkpoint["state_dict"] = self.state_dict()
        checkpoint.update(move_data_to_device(checkpoint, torch.device("cpu")))
        checkpoint.update(checkpoints.metadata(self.settings, self.post_processor, self.hparams["preset"]))
        entry = checkpoint[METADATA_KEY]
        entry["arguments"], entry["unsaved_arguments"] = subclasses.own_arguments(self)
        checkpoint["hyper_parameters"] = {}  # Lightning would hand them to any class that loads this

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Become the saved model, with the user's flags applied on top."""
        upgrade_checkpoint(checkpoint, "The checkpoint")
        if engine_arguments("train") and self.trainer.state.fn != TrainerFn.FITTING:
            # Engine.train hands its ckpt_path to the test too, which would then score the weights from before.
            checkpoint["state_dict"] = self.state_dict()
            return
        entry, self.saved_as = checkpoint[METADATA_KEY], None
        self._take_assigned_components()
        self._take_arguments(entry)
        saved, built = Settings(**entry["settings"]), self.settings
        self.settings = overridden(saved, self._data_overrides | self.overrides)
        if not self.settings.has_layers_of(built):
            self.build_networks()
        own = self.post_processor if self._has_own_post_processor else None
        description = entry["post_processor"] if self.settings.scoring == saved.scoring else None
        self._choose_post_processor(own, description)
        if not gives_same_raw_scores(self.post_processor, entry["post_processor"], saved):
            weights = {
                key: each for key, each in checkpoint["state_dict"].items() if not key.startswith(_POST_PROCESSOR)
            }
            checkpoint["state_dict"] = weights | self.post_processor.state_dict(prefix=_POST_PROCESSOR)

    def _take_arguments(self, entry: dict[str, Any]) -> None:
        twin = subclasses.adopt_arguments(self, entry["arguments"], self._inherited)
        if isinstance(twin, HostedModule):  # a subclass may derive our arguments from its own
            twin._take_assigned_components()
            self.overrides |= twin.overrides
            self._given_preset = twin._given_preset or self._given_preset
            if twin._has_own_post_processor:
                self.post_processor, self._has_own_post_processor = twin.post_processor, True
        if self._given_preset not in {None, entry["preset"]}:
            raise UsageError(
                f"--model.preset is {self._given_preset} but the checkpoint was trained with {entry['preset']}; "
                "leave the flag out"
            )
        self.hparams["preset"] = entry["preset"]
