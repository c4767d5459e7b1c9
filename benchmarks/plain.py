"""The yardstick: the paper's generator as one would first write it, in eager fp32, one clip a call."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anomalib_transanomaly import TransAnomaly
from anomalib_transanomaly.loss import discriminator_loss, generator_losses
from anomalib_transanomaly.torch_model import TrainingOutput


def seconds(work: Callable[[], object], repeats: int, *, warm_up: bool = True) -> float:
    """Return the median time of some work."""
    times = []
    for _ in range(repeats + warm_up):
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[warm_up:]))


class Plain:
    """The paper's layers in torch's default memory layout, encoding all four frames for every prediction."""

    def __init__(self, device: str = "cpu", **settings: Any) -> None:
        self.device = device
        self.paper = TransAnomaly(**settings).to(device).to(memory_format=torch.contiguous_format)
        self.shape = (self.paper.settings.channels, *[self.paper.settings.image_size] * 2)

    def predict(self, frames: Tensor) -> Tensor:
        """Predict the frame after frames (B, 4, C, H, W)."""
        net = self.paper.model.generator
        maps = [level.unflatten(0, (-1, 4)) for level in net.encoder(frames.flatten(0, 1))]
        tokens = net.patch_projection(maps[-1].flatten(0, 1)).flatten(2).unflatten(0, (-1, 4)).permute(0, 3, 1, 2)
        features = net.spatial(net.temporal(tokens)).transpose(1, 2).unflatten(2, (net.grid, net.grid)).contiguous()
        for stage, level in zip(net.decoder, reversed(maps), strict=True):
            features = stage.merge(torch.cat([stage.up(features), stage.skip(level.flatten(1, 2))], dim=1))
        return net.head(features).tanh()

    def frame_s(self, repeats: int = 5, *, warm_up: bool = True) -> float:
        """Time one prediction."""
        frames = torch.rand(1, 4, *self.shape, device=self.device)
        with torch.inference_mode():
            return seconds(lambda: self.predict(frames), repeats, warm_up=warm_up)

    def iteration_s(self, batch_size: int, repeats: int) -> float:
        """Time one training iteration, with two full generator passes."""
        paper = self.paper
        optimizers = [torch.optim.Adam(net.parameters(), 1e-4) for net in (paper.model, paper.discriminator)]
        sample = torch.rand(batch_size, 6, *self.shape, device=self.device) * 2 - 1
        real = sample[:, 4:].transpose(0, 1)

        def iterate() -> None:
            predicted = torch.stack([self.predict(sample[:, :4]), self.predict(sample[:, 1:5])])
            losses = generator_losses(TrainingOutput(predicted, real), paper.discriminator, paper.settings)
            optimizers[0].zero_grad()
            losses["generator"].backward()
            optimizers[0].step()
            optimizers[1].zero_grad()
            discriminator_loss(paper.discriminator(real[0]), paper.discriminator(predicted[0].detach())).backward()
            optimizers[1].step()

        return seconds(iterate, repeats)
