"""The paper's losses, on frames (B, C, H, W) in [-1, 1]."""

from torch import Tensor, nn

from .presets import Settings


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


def generator_losses(
    predicted: Tensor, real: Tensor, discriminator: nn.Module | None, settings: Settings
) -> dict[str, Tensor]:
    """Return each loss that has a weight, and their weighted sum as ``generator``.

    Args:
        predicted: Consecutive predictions (T, B, C, H, W). With the difference loss, the last serves it alone.
        real: The frames that they predict.
        discriminator: Needed for the adversarial loss.
        settings: The weights.
    """
    targets = settings.targets_per_sample
    frames, real_frames = predicted[:targets].flatten(0, 1), real[:targets].flatten(0, 1)
    losses = {"intensity": intensity_loss(frames, real_frames)}
    if settings.gradient_weight:
        losses["gradient"] = gradient_loss(frames, real_frames)
    if settings.difference_weight:
        losses["difference"] = difference_loss(predicted[:-1], predicted[1:], real[:-1], real[1:])
    if discriminator is not None:
        losses["adversarial"] = adversarial_loss(discriminator(frames))
    return {**losses, "generator": sum(getattr(settings, f"{name}_weight") * loss for name, loss in losses.items())}
