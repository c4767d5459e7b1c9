"""The paper's losses and the fast preset's pace loss, on frames (B, C, H, W) in [-1, 1]."""

import torch
from torch import Tensor, nn

from .networks import Prediction
from .presets import Settings

_MOVING = 0.04  # five grey levels of change
_STILL_WEIGHT = 0.02  # a still place looks the same at any speed


def intensity_loss(predicted: Tensor, real: Tensor) -> Tensor:
    """Return the mean squared error."""
    return nn.functional.mse_loss(predicted, real)


def gradient_loss(predicted: Tensor, real: Tensor) -> Tensor:
    """Return how far the edges' strength is off, across plus down."""
    across, down = (
        nn.functional.l1_loss(predicted.diff(dim=axis).abs(), real.diff(dim=axis).abs()) for axis in (-1, -2)
    )
    return across + down


def difference_loss(predicted: Tensor, predicted_next: Tensor, real: Tensor, real_next: Tensor) -> Tensor:
    """Return how far the change between two predictions is from the real change."""
    return nn.functional.mse_loss(predicted_next - predicted, real_next - real)


def adversarial_loss(predicted_verdicts: Tensor) -> Tensor:
    """Return the generator's least-squares loss, given the discriminator's verdicts on its predictions."""
    return (predicted_verdicts.float() - 1).square().mean() / 2


def discriminator_loss(real_verdicts: Tensor, predicted_verdicts: Tensor) -> Tensor:
    """Return the discriminator's least-squares loss."""
    return adversarial_loss(real_verdicts) + predicted_verdicts.float().square().mean() / 2


def with_sped_up_copies(samples: Tensor, settings: Settings) -> Tensor:
    """Return samples (B, T, C, H, W) as they are trained on: for the pace loss, half of them again at double speed."""
    if not settings.pace_weight:
        return samples
    sped_up = samples[: (len(samples) + 1) // 2, ::2]
    return torch.cat([samples[:, : sped_up.shape[1]], sped_up])


def pace_loss(logits: Tensor, real: Tensor, normal: int) -> Tensor:
    """Return the cross-entropy of telling sped-up samples from the first ``normal`` ones, mostly where things move.

    Args:
        logits: (T, B, 1, h, w).
        real: The samples' last frames, (T, B, C, H, W).
        normal: How many of the B samples play at their own speed.
    """
    change = nn.functional.adaptive_avg_pool2d((real[-1] - real[0]).abs().mean(dim=1, keepdim=True), logits.shape[-1])
    moving = nn.functional.max_pool2d((change > _MOVING).float(), 3, stride=1, padding=1)
    is_sped_up = torch.ones_like(logits)
    is_sped_up[:, :normal] = 0
    return nn.functional.binary_cross_entropy_with_logits(logits, is_sped_up, weight=moving + _STILL_WEIGHT)


def generator_losses(
    prediction: Prediction, real: Tensor, normal: int, discriminator: nn.Module | None, settings: Settings
) -> dict[str, Tensor]:
    """Return each loss that has a weight, and their weighted sum as ``generator``.

    Args:
        prediction: Consecutive frames (T, B, C, H, W). With the difference loss, the last serves it alone.
        real: The frames that they predict.
        normal: How many of the B samples play at their own speed. The rest serve the pace loss alone.
        discriminator: Needed for the adversarial loss.
        settings: The weights.
    """
    losses = {} if prediction.pace is None else {"pace": pace_loss(prediction.pace, real, normal)}
    predicted, real = prediction.frames[:, :normal], real[:, :normal]
    targets = settings.targets_per_sample
    frames, real_frames = predicted[:targets].flatten(0, 1), real[:targets].flatten(0, 1)
    losses["intensity"] = intensity_loss(frames, real_frames)
    if settings.gradient_weight:
        losses["gradient"] = gradient_loss(frames, real_frames)
    if settings.difference_weight:
        losses["difference"] = difference_loss(predicted[:-1], predicted[1:], real[:-1], real[1:])
    if discriminator is not None:
        losses["adversarial"] = adversarial_loss(discriminator(frames))
    return {**losses, "generator": sum(getattr(settings, f"{name}_weight") * loss for name, loss in losses.items())}
