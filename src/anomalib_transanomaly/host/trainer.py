"""Fitting the Engine's Trainer to a video model with two optimisers and a recipe of its own."""

import os
from typing import Any

from anomalib.data import PredictDataset
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.states import TrainerFn
from torch.utils.data import DataLoader

from anomalib_transanomaly.checkpoint import read_checkpoint
from anomalib_transanomaly.data import VideoFile
from anomalib_transanomaly.errors import UsageError

from .command_line import config_saver, typed_flag
from .progress import RunProgressBar
from .run_folder import RunCheckpoint, RunFolder, is_engine_default
from .stock_data import as_footage

_LIGHTNING_DEFAULT_EPOCHS = (1000, -1)  # with no limit at all, and with max_time alone


def adapt(trainer: Trainer, model: LightningModule) -> None:
    """Adapt a Trainer before it touches the data."""
    _attach_footage(trainer, model)
    attached = trainer.callbacks  # type: ignore[attr-defined]
    own = (model.evaluator, model.visualizer)  # Lightning adds these again, and would announce it
    others = [_replacement(each) for each in attached if not (isinstance(each, RunFolder) or each in own)]
    trainer.callbacks = [RunFolder(), *others]  # type: ignore[attr-defined]
    if trainer.state.fn == TrainerFn.FITTING:
        if trainer.accumulate_grad_batches != 1:
            raise UsageError("--trainer.accumulate_grad_batches cannot serve two optimisers; raise --model.batch_size")
        if typed_flag(trainer, "trainer.num_sanity_val_steps") is None:
            trainer.num_sanity_val_steps = 0  # setup has checked the data, and decoding would delay the first step
    if type(trainer.strategy.checkpoint_io).__name__ == "AnomalibCheckpointIO":
        trainer.strategy.checkpoint_io = _CheckedIO()
    if isinstance(trainer.strategy, DDPStrategy):
        # Each of the two backward passes leaves the other network's weights unused.
        trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
        trainer.strategy._ddp_kwargs.setdefault("broadcast_buffers", False)  # only the first process calibrates
    if config_saver(trainer) and trainer.state.fn == TrainerFn.PREDICTING:
        trainer.predict_loop.return_predictions = False  # the command would keep every frame, and then drop them all
        trainer.callbacks.append(_FailOnUnreadVideo())  # type: ignore[attr-defined]


class _CheckedIO(TorchCheckpointIO):
    """``Engine.train`` and ``validate`` run the code in a checkpoint, and no command names a damaged one."""

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class _FailOnUnreadVideo(Callback):
    """The command's exit status is all that a script sees. Python callers keep their predictions instead."""

    def teardown(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if problems := getattr(trainer.datamodule, "problems", None):  # type: ignore[attr-defined]
            raise problems[0]


def _attach_footage(trainer: Trainer, model: LightningModule) -> None:
    """Feed the run from one of our datamodules, in place of a stock one or of the loader that wraps a dataset."""
    source: Any = trainer._active_loop._data_source.instance  # type: ignore[union-attr]
    loaders = source if isinstance(source, list) else [source]
    dataset = loaders[0].dataset if len(loaders) == 1 and isinstance(loaders[0], DataLoader) else None
    if isinstance(dataset, PredictDataset):  # a folder of frames arrives as single images in lexical order
        dataset = VideoFile(os.path.commonpath(dataset.image_filenames))
    if isinstance(dataset, VideoFile):
        trainer._data_connector.attach_datamodule(model, dataset)
    elif source is trainer.datamodule:  # type: ignore[attr-defined]
        trainer._data_connector.attach_datamodule(model, as_footage(source))
    elif trainer.state.fn == TrainerFn.FITTING or source is model:
        raise UsageError("TransAnomaly needs a datamodule, such as --data VideoFolder, UCSDped, Avenue or DemoScene")
    else:
        trainer.datamodule = None  # type: ignore[attr-defined]  # an earlier run's is not this loader's normal video


def _replacement(callback: Any) -> Any:
    if is_engine_default(callback):
        return RunCheckpoint()
    return RunProgressBar() if type(callback) in {RichProgressBar, TQDMProgressBar} else callback


def apply_budget(trainer: Trainer, iterations: int) -> int:
    """Train for ``iterations`` unless the user set a limit, and return the run's length.

    A budget in ``trainer_arguments`` would override the user's.
    """
    is_unlimited = trainer.max_steps == -1 and trainer.max_epochs in _LIGHTNING_DEFAULT_EPOCHS
    if is_unlimited and typed_flag(trainer, "trainer.max_epochs") in {None, -1}:
        trainer.fit_loop.epoch_loop.max_steps = iterations
        trainer.fit_loop.max_epochs = -1
    return trainer.max_steps if trainer.max_epochs == -1 else int(trainer.estimated_stepping_batches)


def take_gradient_clipping(trainer: Trainer) -> tuple[float, str] | None:
    """Take over the clipping flags, which Lightning refuses under manual optimisation."""
    value, algorithm = trainer.gradient_clip_val, trainer.gradient_clip_algorithm
    trainer.gradient_clip_val = None
    return (value, algorithm or "norm") if value else None


def uncounted(optimizer: LightningOptimizer) -> LightningOptimizer:
    """Keep an optimiser's next step out of ``max_steps``. Stepping the raw one would bypass the fp16 scaler."""
    optimizer._on_before_step = optimizer._on_after_step = lambda: None
    return optimizer
