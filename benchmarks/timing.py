"""Timing the Engine's loops from inside."""

import time
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

QUIET = {"enable_progress_bar": False, "enable_model_summary": False}


class Stopwatch(Callback):
    """Notes when training batches start and end, and how long a test or prediction takes, writing included."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.ends: list[float] = []
        self.frames = 0
        self.scoring_s = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        """Note the time."""
        self.starts.append(time.perf_counter())

    def on_train_batch_end(self, *_: Any) -> None:
        """Note the time."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    def on_test_start(self, *_: Any) -> None:
        """Start."""
        self.frames, self._started = 0, time.perf_counter()

    def on_test_batch_end(self, _: Any, __: Any, batch: Any, *___: Any) -> None:
        """Count frames."""
        self.frames += len(batch.pred_score)

    def teardown(self, *_: Any, **__: Any) -> None:
        """Stop."""
        if self.frames:
            self.scoring_s = time.perf_counter() - self._started

    on_predict_start = on_test_start
    on_predict_batch_end = on_test_batch_end

    def iteration_s(self) -> float:
        """Return the median time from one iteration's end to the next one's."""
        return float(np.median(np.diff(self.ends)))

    def waiting_share(self) -> float:
        """Return the share of the run that passed between iterations."""
        return sum(np.subtract(self.starts[1:], self.ends[:-1])) / (self.ends[-1] - self.starts[0])
