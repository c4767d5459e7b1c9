"""TransAnomaly as an anomalib model: the generator's and the discriminator's steps, and the wiring."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal, cast

import torch
from anomalib import LearningType
from anomalib.data import InferenceBatch
from anomalib.metrics import Evaluator
from anomalib.models.components import AnomalibModule
from anomalib.visualization import Visualizer
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor

from .data import ClipBatch
from .errors import UsageError
from .export.methods import ExportMethods
from .host import trainer as host
from .host.discovery import register
from .host.module import HostedModule
from .loss import discriminator_loss, generator_losses
from .networks import PatchDiscriminator
from .outputs.console import say
from .scoring.post_processor import CalibratedPostProcessor
from .scoring.scorer import as_inference_batch
from .settings import CLIP_LENGTH, Preset, Scoring, Settings
from .torch_model import TrainingOutput, TransAnomalyModel
from .training import schedule as recipe
from .training.metrics import default_evaluator
from .training.visualizer import ClipVisualizer


class TransAnomaly(HostedModule, ExportMethods, AnomalibModule):  # type: ignore[misc]  # anomalib redefines to_onnx too
    """Learns to predict a fixed camera's next frame, and flags the frames that it predicts badly.

    A setting left at None takes the preset's value, or the checkpoint's once one is loaded.

    Args:
        preset: ``paper``, the default, is the published model and recipe; ``fast`` trains in minutes on a CPU.
        image_size: Frames are resized to a square of this side.
        channels: 3 for colour, 1 for grey.
        fold: Squares of this side are folded into channels before the encoder.
        widths: The channels at each level of the U-Net.
        decoder_width: The most channels that a level of the decoder has; at 0 each has the encoder's.
        skip_kernel: The kernel that merges the four frames' maps.
        dim: The width of a token.
        num_heads: Attention heads.
        mlp_ratio: The width of a transformer's MLP over ``dim``.
        temporal_depth: Blocks of the temporal transformer.
        spatial_depth: Blocks of the spatial transformer.
        predict_change: Predict the change from the last frame, not the frame.
        discriminator_widths: The channels of the patch discriminator.
        intensity_weight: The weight of the intensity loss.
        gradient_weight: The weight of the gradient loss.
        difference_weight: The weight of the difference loss.
        adversarial_weight: The weight of the adversarial loss; at 0 there is no discriminator.
        pace_weight: The weight of the loss that teaches a head to spot sped-up video; at 0 there is no head.
        iterations: The length of training, unless the Trainer has ``max_steps`` or ``max_epochs``.
        batch_size: Samples in each iteration, on each device.
        targets_per_sample: Consecutive frames that each sample is trained to predict.
        light_jitter: Training samples are dimmed by up to this share, or brightened by up to half of it.
        learning_rate: The generator's. The paper's is 1e-4 on grey video and 2e-4 on colour.
        discriminator_learning_rate: A tenth of the generator's, unless given.
        schedule: ``linear`` warms up and then falls to zero at the last iteration.
        mixed_precision: Train in bfloat16 where the hardware has it, unless the Trainer has a precision.
        compile: Train through ``torch.compile``, which needs a C++ compiler and takes a minute or so to start.
        scoring: How an error map becomes a score.
        window_size: The side of a sliding window.
        window_stride: The step between sliding windows.
        false_alarm_rate: The share of normal frames that may alarm.
        frame_rate: The frames a second to learn and to score, if fewer than the video's. Fewer cost less.
        allow_slower: Use video that has fewer frames a second than the model learnt.
        eval_batch_size: Frames scored at once.
        post_processor: An instance of one of the plugin's, or of your own subclass, in place of ``scoring``.
        evaluator: The metrics; False for none.
        visualizer: What writes scores and pictures; False for nothing.

    Example:
        >>> Engine().train(TransAnomaly(preset="fast"), datamodule=VideoFolder("yard/normal"))
    """

    def __init__(
        self,
        preset: Preset | None = None,
        *,
        image_size: int | None = None,
        channels: int | None = None,
        fold: int | None = None,
        widths: Sequence[int] | None = None,
        decoder_width: int | None = None,
        skip_kernel: int | None = None,
        dim: int | None = None,
        num_heads: int | None = None,
        mlp_ratio: float | None = None,
        temporal_depth: int | None = None,
        spatial_depth: int | None = None,
        predict_change: bool | None = None,
        discriminator_widths: Sequence[int] | None = None,
        intensity_weight: float | None = None,
        gradient_weight: float | None = None,
        difference_weight: float | None = None,
        adversarial_weight: float | None = None,
        pace_weight: float | None = None,
        iterations: int | None = None,
        batch_size: int | None = None,
        targets_per_sample: int | None = None,
        light_jitter: float | None = None,
        learning_rate: float | None = None,
        discriminator_learning_rate: float | None = None,
        schedule: Literal["constant", "linear"] | None = None,
        mixed_precision: bool | None = None,
        compile: bool | None = None,
        scoring: Scoring | None = None,
        window_size: int | None = None,
        window_stride: int | None = None,
        false_alarm_rate: float | None = None,
        frame_rate: float | None = None,
        allow_slower: bool | None = None,
        eval_batch_size: int | None = None,
        post_processor: CalibratedPostProcessor | Literal[True] = True,
        evaluator: Evaluator | bool = True,
        visualizer: Visualizer | bool = True,
    ) -> None:
        arguments = locals()
        given = {field.name: arguments[field.name] for field in fields(Settings) if arguments[field.name] is not None}
        with self.building(preset, given, post_processor):
            # The resize is part of the torch model, so that it is the same in every export.
            super().__init__(pre_processor=False, post_processor=False, evaluator=evaluator, visualizer=visualizer)
            self.automatic_optimization = False

    def build_networks(self) -> None:
        """Make the generator, and the discriminator if its loss has a weight."""
        settings = self.settings
        self.model = TransAnomalyModel(settings)
        self.discriminator = None
        if settings.adversarial_weight:
            discriminator = PatchDiscriminator(channels=settings.channels, widths=settings.discriminator_widths)
            self.discriminator = discriminator.to(memory_format=torch.channels_last)

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        """Empty, because anomalib would apply these over the user's Trainer flags."""
        return {}

    @property
    def learning_type(self) -> LearningType:
        """It learns from normal video alone."""
        return LearningType.ONE_CLASS

    configure_evaluator = staticmethod(default_evaluator)
    configure_visualizer = staticmethod(ClipVisualizer)  # type: ignore[assignment]

    # Training

    def on_fit_start(self) -> None:
        """Fix the run's length, its precision and the frame rate that it learns."""
        length = host.apply_budget(self.trainer, self.settings.iterations, int(self.model.trained_steps))
        settings = self.settings = replace(self.settings, iterations=length)
        if footage := self.normal_footage():
            self.model.frame_rate.fill_(footage.frame_rate or 0)
        may_autocast = settings.mixed_precision and not host.has_chosen_precision(self.trainer)
        self._autocasts = may_autocast and recipe.has_bf16(self.device)
        self._compiled = torch.compile(self.model.predict_samples) if settings.compile else None
        if self.hparams["preset"] == "paper" and self.device.type == "cpu" and self.trainer.is_global_zero:
            say(recipe.cpu_time_notice(self.model, settings, autocast_enabled=self._autocasts))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return Adam for the generator, and for the discriminator if there is one."""
        networks = [self.model.generator, *filter(None, [self.discriminator])]
        self._rates = recipe.learning_rates(self.settings, self.normal_footage())
        # Lightning leaves fp16's gradients scaled for a fused optimiser, so they could not be clipped.
        fused = self.trainer.precision != "16-mixed"
        pairs = zip(networks, self._rates, strict=False)
        return [recipe.adam(network, rate, self.settings, fused=fused) for network, rate in pairs]

    def generator_losses(self, output: TrainingOutput) -> dict[str, Tensor]:
        """Return the losses to log, by name. The one named ``generator`` is minimised. Override this to change them."""
        return generator_losses(output, self.discriminator, self.settings)

    def training_step(self, batch: ClipBatch, *_: object, **__: object) -> dict[str, Tensor]:
        """Step the generator, then the discriminator, on the same predictions."""
        optimizers = self.optimizers()
        first, *others = cast("list[LightningOptimizer]", optimizers if isinstance(optimizers, list) else [optimizers])
        recipe.follow_schedule(self.trainer.optimizers, self._rates, self.global_step, self.settings)

        with self.toggled_optimizer(first):
            with recipe.autocast(self.device, enabled=self._autocasts):
                samples = recipe.jitter_brightness(batch.image, self.settings.light_jitter)
                output = (self._compiled or self.model.predict_samples)(samples)
                losses = self.generator_losses(output)
            self._step(first, losses["generator"])
        self.model.trained_steps += 1

        if self.discriminator is not None:
            with recipe.autocast(self.device, enabled=self._autocasts):
                targets = self.settings.targets_per_sample
                frames = torch.cat([part[:targets].detach() for part in (output.real, output.predicted)])
                losses["discriminator"] = discriminator_loss(*self.discriminator(frames.flatten(0, 1)).chunk(2))
            self._step(host.uncounted(others[0]), losses["discriminator"])

        losses = {f"{name}_loss": loss.detach() for name, loss in losses.items()}
        for name, loss in losses.items():
            self.log(name, loss, prog_bar=name in {"generator_loss", "discriminator_loss"}, batch_size=len(samples))
        return losses

    def _step(self, optimizer: LightningOptimizer, loss: Tensor) -> None:
        if not loss.isfinite():
            raise UsageError(
                f"The loss is {loss.item()} at iteration {self.global_step + 1}, so training stopped and these weights "
                "were not saved; try a lower --model.learning_rate"
            )
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradients, now unscaled, if the user asked."""
        if clipping := host.gradient_clipping(self.trainer):
            recipe.clip_gradients(optimizer, *clipping)

    # Scoring

    def forward(self, batch: Tensor, *_: object, **__: object) -> InferenceBatch:
        """Score clips (B, 5, 3, H, W), or consecutive frames (N, 3, H, W) from the fifth on."""
        return self.scorer(batch)

    def test_step(self, batch: ClipBatch, *_: object, **__: object) -> ClipBatch:  # type: ignore[override]
        """Score a batch of clips. Beside anomalib's fields it gets ``psnr``, ``raw_score`` and ``prediction``."""
        batch = ClipBatch.of(batch)
        results = self.scorer.score_clips(batch.image[:, -CLIP_LENGTH:], self.history, batch.spacing)
        return batch.update(in_place=True, **results | as_inference_batch(results)._asdict())

    def predict_step(self, batch: ClipBatch, *_: object, **__: object) -> ClipBatch:  # type: ignore[override]
        """Score a batch of clips, as in a test."""
        return self.test_step(batch)

    def validation_step(self, batch: ClipBatch, *_: object, **__: object) -> ClipBatch:  # type: ignore[override]
        """Log how well held-out normal video is predicted."""
        batch = self.test_step(batch)
        mean_psnr = cast("Tensor", batch.psnr).mean()
        self.log("val_psnr", mean_psnr, prog_bar=True, batch_size=len(batch.image), sync_dist=True)
        return batch


register(TransAnomaly)
