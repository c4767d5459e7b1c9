"""The callbacks that a run of TransAnomaly gets, beside or in place of the Engine's."""

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import CometLogger, TensorBoardLogger
from lightning.pytorch.trainer.states import TrainerFn

from anomalib_transanomaly.settings import CLIP_LENGTH

from .calls import command_line, flags_of
from .progress import RunProgressBar
from .run_checkpoint import RunCheckpoint, is_engine_default
from .run_folder import RunFolder


def adapt_callbacks(trainer: Trainer, model: LightningModule) -> None:
    """Add and replace callbacks. Those of an earlier run on this Trainer go, but for where it left its results."""
    attached: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    # Lightning adds the model's own evaluator and visualiser after this.
    components = vars(trainer).get("transanomaly_components", [])
    own = vars(trainer)["transanomaly_components"] = [model.evaluator, model.visualizer]
    added = (RunFolder, RunCheckpoint, _ValidateAtEnd, _FailOnUnreadVideo)
    kept = [
        _replacement(each)
        for each in attached
        if not (isinstance(each, added) or is_engine_default(each) or each in (*components, *own))
    ]
    earlier = {type(each): each for each in attached}
    folder, checkpoint = (earlier.get(kind) or kind() for kind in (RunFolder, RunCheckpoint))
    # The Engine's best_model_path is the first checkpoint callback's, so the user's own comes before ours.
    callbacks = [folder, *kept, _ValidateAtEnd(), *([] if trainer.barebones else [checkpoint])]
    if trainer.state.fn == TrainerFn.PREDICTING and (cli := command_line()):
        if not flags_of(cli).get("return_predictions"):
            trainer.predict_loop.return_predictions = False  # the command would keep every frame, and then drop them
        callbacks.append(_FailOnUnreadVideo())
    trainer.callbacks = callbacks  # type: ignore[attr-defined]


def _replacement(callback: Callback) -> Callback:
    from anomalib.callbacks import GraphLogger  # importing it loads this plugin

    if type(callback) is GraphLogger:
        return _ClipGraphLogger(callback)
    return RunProgressBar() if type(callback) in {RichProgressBar, TQDMProgressBar} else callback


class _ValidateAtEnd(Callback):
    """Lightning validates after whole epochs, and a run that stops on ``max_steps`` may not have had one."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        if trainer.global_step != trainer.max_steps:
            return
        is_monitored = any(getattr(each, "monitor", None) for each in trainer.callbacks)  # type: ignore[attr-defined]
        if is_monitored or trainer.loggers or getattr(pl_module.evaluator, "val_metrics", None):
            trainer.should_stop = True  # which validates first


class _FailOnUnreadVideo(Callback):
    """The command's exit status is all that a script sees. Python callers keep their predictions instead."""

    def teardown(self, trainer: Trainer, *_: object, **__: object) -> None:
        if problems := getattr(trainer.datamodule, "problems", None):  # type: ignore[attr-defined]
            raise problems[0]


class _ClipGraphLogger(Callback):
    """anomalib's ``GraphLogger`` traces the model with one image, and a score needs five."""

    def __init__(self, stock: Callback) -> None:
        self._stock = stock

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stock.on_train_start(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loggers = trainer.loggers
        tracing = [logger for logger in loggers if isinstance(logger, CometLogger | TensorBoardLogger)]
        for logger in tracing:
            logger.log_graph(pl_module, input_array=torch.ones(CLIP_LENGTH, 3, 256, 256))
        trainer.loggers = [logger for logger in loggers if logger not in tracing]
        try:
            self._stock.on_train_end(trainer, pl_module)
        finally:
            trainer.loggers = loggers
