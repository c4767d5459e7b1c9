"""The paper's losses and the fast preset's pace loss, on frames (B, C, H, W) in [-1, 1]."""

import torch
from torch import Tensor, nn

from .settings import Settings
from .torch_model import TrainingOutput

_MOVING = 0.04  # five grey levels of change
_STILL_WEIGHT = 0.02  # a still place looks the same at any speed


def intensity_loss(predicted: Tensor, real: Tensor) -> Tensor:
    """Return the mean squared error."""
    return nn.functional.mse_loss(predicted, real)


def gradient_loss(predicted: Tensor, real: Tensor) -> Tensor:
    """Return the mean absolute error of the gradients' magnitudes, horizontal plus vertical."""
    across, down = (
        nn.functional.l1_loss(predicted.diff(dim=axis).abs(), real.diff(dim=axis).abs()) for axis in (-1, -2)
    )
    return across + down


def difference_loss(predicted: Tensor, predicted_next: Tensor, real: Tensor, real_next: Tensor) -> Tensor:
    """Return how far the change between two predictions is from the real change."""
    return nn.functional.mse_loss(predicted_next - predicted, real_next - real)


def adversarial_loss(predicted_outputs: Tensor) -> Tensor:
    """Return the generator's least-squares loss, given the discriminator's outputs on its predictions."""
    return (predicted_outputs.float() - 1).square().mean() / 2


def discriminator_loss(real_outputs: Tensor, predicted_outputs: Tensor) -> Tensor:
    """Return the discriminator's least-squares loss."""
    return adversarial_loss(real_outputs) + predicted_outputs.float().square().mean() / 2


def pace_loss(logits: Tensor, change: Tensor, *, is_sped_up: bool) -> Tensor:
    """Return the cross-entropy of the pace head's logits (B, 1, h, w), mostly where the frames ``change``."""
    moving = nn.functional.adaptive_avg_pool2d(change.abs().mean(dim=1, keepdim=True), logits.shape[-1]) > _MOVING
    labels = torch.full_like(logits, is_sped_up)
    return nn.functional.binary_cross_entropy_with_logits(logits, labels, weight=moving + _STILL_WEIGHT)


def generator_losses(output: TrainingOutput, discriminator: nn.Module | None, settings: Settings) -> dict[str, Tensor]:
    """Return each loss that has a weight, and their weighted sum as ``generator``.

    The difference loss adds one prediction to each sample, which the other losses leave out.
    """
    predicted, real, paces = output
    frames, real_frames = (part[: settings.targets_per_sample].flatten(0, 1) for part in (predicted, real))
    losses = {"intensity": intensity_loss(frames, real_frames)}
    if settings.gradient_weight:
        losses["gradient"] = gradient_loss(frames, real_frames)
    if settings.difference_weight:
        losses["difference"] = difference_loss(predicted[:-1], predicted[1:], real[:-1], real[1:])
    if discriminator is not None:
        losses["adversarial"] = adversarial_loss(discriminator(frames))
    if paces:
        losses["pace"] = (pace_loss(*paces[0], is_sped_up=False) + pace_loss(*paces[1], is_sped_up=True)) / 2
    weighted = [getattr(settings, f"{name}_weight") * loss for name, loss in losses.items()]
    return {**losses, "generator": torch.stack(weighted).sum()}
