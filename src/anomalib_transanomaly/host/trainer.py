"""Fitting the Engine's Trainer to a video model with two optimisers and a recipe of its own."""

import os
from pathlib import Path
from typing import Any

from anomalib.data import PredictDataset
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.states import TrainerFn
from torch.utils.data import DataLoader
from torchmetrics import Metric

from anomalib_transanomaly.data import VideoFile
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.storage import checkpoint

from .callbacks import adapt_callbacks
from .calls import is_given
from .refusals import check_validation
from .run_folder import results_root
from .stock_data import as_footage
from .workspace import after_workspace

_LIGHTNING_DEFAULT_EPOCHS = (1000, -1)  # with no limit at all, and with max_time alone
_BUDGET, _CLIPPING = "transanomaly_budget", "transanomaly_clipping"  # what a Trainer remembers between its runs


def adapt(trainer: Trainer, model: LightningModule) -> None:
    """Adapt a Trainer before it touches the data."""
    after_workspace()
    results_root(trainer)
    _attach_footage(trainer, model)
    adapt_callbacks(trainer, model)
    for metric in model.modules():
        if isinstance(metric, Metric):
            metric.reset()  # a run that was interrupted leaves its frames in them
    if trainer.state.fn in {TrainerFn.FITTING, TrainerFn.VALIDATING} and trainer.datamodule:  # type: ignore[attr-defined]
        check_validation(getattr(model, "evaluator", None), trainer.callbacks)  # type: ignore[attr-defined]
    if trainer.state.fn == TrainerFn.FITTING:
        _adapt_for_training(trainer)
    if type(trainer.strategy.checkpoint_io).__name__ == "AnomalibCheckpointIO":
        trainer.strategy.checkpoint_io = _CheckedIO()
    if isinstance(trainer.strategy, DDPStrategy):
        # Each of the two backward passes leaves the other network's weights unused.
        trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
        trainer.strategy._ddp_kwargs.setdefault("broadcast_buffers", False)  # only the first process calibrates


def _adapt_for_training(trainer: Trainer) -> None:
    if trainer.accumulate_grad_batches != 1:
        raise UsageError("--trainer.accumulate_grad_batches cannot serve two optimisers; raise --model.batch_size")
    if not is_given(trainer, "num_sanity_val_steps"):
        trainer.num_sanity_val_steps = 0  # setup has checked the data, and decoding would delay the first step
    trainer.should_stop = False
    if trainer.gradient_clip_val:  # Lightning refuses it under manual optimisation, so the model clips
        vars(trainer)[_CLIPPING] = (trainer.gradient_clip_val, trainer.gradient_clip_algorithm or "norm")
        trainer.gradient_clip_val = None


class _CheckedIO(TorchCheckpointIO):
    """``Engine.train`` and ``validate`` run the code in a checkpoint, and no command names a damaged one."""

    def load_checkpoint(self, path: str | Path, *_: object, **__: object) -> dict[str, Any]:
        return checkpoint.read_checkpoint(path)


def _attach_footage(trainer: Trainer, model: LightningModule) -> None:
    """Feed the run from one of our datamodules, in place of a stock one or of the loader that wraps a dataset."""
    source: Any = trainer._active_loop._data_source.instance  # type: ignore[union-attr]
    loaders = source if isinstance(source, list) else [source]
    datasets = [loader.dataset for loader in loaders if isinstance(loader, DataLoader)]
    if any(isinstance(dataset, VideoFile | PredictDataset) for dataset in datasets):
        dataset: Any = datasets[0]
        if len(loaders) > 1:
            raise UsageError("Give one of dataset, data_path and dataloaders; VideoFile takes a folder of videos too")
        if isinstance(dataset, PredictDataset):  # a folder of frames arrives as single images in lexical order
            dataset = VideoFile(os.path.commonpath(dataset.image_filenames))
        trainer._data_connector.attach_datamodule(model, dataset)
    elif source is trainer.datamodule:  # type: ignore[attr-defined]
        trainer._data_connector.attach_datamodule(model, as_footage(source))
    elif trainer.state.fn == TrainerFn.FITTING or source is model:
        raise UsageError("TransAnomaly needs a datamodule, such as --data VideoFolder, UCSDped, Avenue or DemoScene")
    else:
        trainer.datamodule = None  # type: ignore[attr-defined]  # an earlier run's is not this loader's normal video


def apply_budget(trainer: Trainer, iterations: int, trained_steps: int) -> int:
    """Train for ``iterations`` unless the user set a limit, and return the run's length.

    A budget in ``trainer_arguments`` would override the user's.
    """
    has_no_limit = (
        trainer.max_steps == vars(trainer).get(_BUDGET, -1) and trainer.max_epochs in _LIGHTNING_DEFAULT_EPOCHS
    )
    if has_no_limit and not (trainer.max_epochs != -1 and is_given(trainer, "max_epochs")):
        trainer.fit_loop.epoch_loop.max_steps = vars(trainer)[_BUDGET] = iterations
        trainer.fit_loop.max_epochs = -1
    length = trainer.max_steps if trainer.max_epochs == -1 else int(trainer.estimated_stepping_batches)
    if (done := trainer.global_step) and not trainer.ckpt_path and (done != trained_steps or done >= length):
        raise UsageError(
            f"This Engine has already trained for {done} iterations, and would count them towards this run too; "
            "make a new Engine for each training"
        )
    return length


def gradient_clipping(trainer: Trainer) -> tuple[float, str] | None:
    """Return the limit and the algorithm that the user gave the Trainer."""
    return vars(trainer).get(_CLIPPING)


def has_chosen_precision(trainer: Trainer) -> bool:
    """Tell whether the user gave the Trainer a precision, even its default one."""
    return trainer.precision != "32-true" or is_given(trainer, "precision")


def uncounted(optimizer: LightningOptimizer) -> LightningOptimizer:
    """Keep an optimiser's next step out of ``max_steps``. Stepping the raw one would bypass the fp16 scaler."""
    optimizer._on_before_step = optimizer._on_after_step = lambda: None
    return optimizer
