"""The recipe's arithmetic: optimisers, rates, schedule and precision."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.settings import CONTEXT, Settings
from anomalib_transanomaly.torch_model import TransAnomalyModel

_GREY_RATE, _COLOUR_RATE = 1e-4, 2e-4
_WARM_UP = 0.05  # of the run


def learning_rates(settings: Settings, footage: NormalFootage | None) -> tuple[float, float]:
    """Return the generator's and the discriminator's rates: the settings', or the paper's for this kind of video."""
    rate = settings.learning_rate or (_GREY_RATE if footage and footage.is_grey() else _COLOUR_RATE)
    return rate, settings.discriminator_learning_rate or rate / 10


def adam(network: nn.Module, rate: float, settings: Settings, *, fused: bool) -> torch.optim.Adam:
    """Return Adam. A short, scheduled run needs its second moment to adapt within the warm-up."""
    betas = (0.9, 0.99 if settings.schedule == "linear" else 0.999)
    return torch.optim.Adam(network.parameters(), rate, betas, fused=fused or None)


def follow_schedule(
    optimizers: Sequence[torch.optim.Optimizer], rates: Sequence[float], step: int, settings: Settings
) -> None:
    """Set the rates for a step. It keeps no state, so a resumed run follows its own ``max_steps``."""
    factor = 1.0
    if settings.schedule == "linear":
        factor = min(
            1, (step + 1) / (_WARM_UP * settings.iterations), (1 - step / settings.iterations) / (1 - _WARM_UP)
        )
    for optimizer, rate in zip(optimizers, rates, strict=False):
        optimizer.param_groups[0]["lr"] = rate * max(0.0, factor)


def jitter_brightness(samples: Tensor, jitter: float) -> Tensor:
    """Scale each sample's brightness, or the network would learn the background's and alarm at dusk."""
    if not jitter:
        return samples
    gains = samples.new_empty(len(samples), 1, 1, 1, 1).uniform_(1 - jitter, 1 + jitter / 2)  # brighter would clip
    return (samples * gains).clamp_(max=1)


def clip_gradients(optimizer: torch.optim.Optimizer, limit: float, algorithm: str) -> None:
    """Clip an optimiser's gradients by ``norm`` or by ``value``."""
    clip = nn.utils.clip_grad_value_ if algorithm == "value" else nn.utils.clip_grad_norm_
    clip(optimizer.param_groups[0]["params"], limit)


def has_bf16(device: torch.device) -> bool:
    """Tell whether the hardware computes in bfloat16. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001 (public only after torch 2.10)


def autocast(device: torch.device, *, enabled: bool) -> AbstractContextManager[object]:
    """Compute in bfloat16, or else leave the Trainer's own precision in force."""
    return torch.autocast(device.type, torch.bfloat16) if enabled else nullcontext()


def cpu_time_notice(model: TransAnomalyModel, settings: Settings, *, autocast_enabled: bool) -> str:
    """Say how long training will take, from the time of one prediction."""
    frames = torch.zeros(1, CONTEXT, settings.channels, settings.image_size, settings.image_size)
    with torch.no_grad(), autocast(frames.device, enabled=autocast_enabled):
        started = time.perf_counter()
        model.generator(frames)
    # Backward costs twice the forward, and a sample's predictions share their encodings.
    predictions = 0.85 * 3 * settings.batch_size * settings.predictions_per_sample
    seconds = (time.perf_counter() - started) * predictions * settings.iterations
    unit, size = next(
        pair for pair in (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 0)) if seconds >= 2 * pair[1]
    )
    return (
        f"{settings.iterations:,} iterations of the paper preset will take about {seconds / (size or 1):.0f} {unit} on "
        "this CPU. --model.preset fast trains in minutes."
    )
