"""The frame predictor: a U-Net with the two transformers at its narrowest point."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .transformers import SpatialTransformer, TemporalTransformer
from .unet import DecoderStage, Encoder

Encoding = list[Tensor]
"""What predictions need of some frames, each tensor batched along its first axis."""

_PATCH = 2
_CHANGE_SCALE = 0.25  # changes are small, and Adam's steps should be too
_PACE_SCALE = 2.0  # and logits are large


class Prediction(NamedTuple):
    """Predicted frames (B, C, H, W), and the logits (B, 1, H / fold, W / fold) that their context was sped up."""

    frames: Tensor
    pace: Tensor | None


class Generator(nn.Module):
    """Predicts a frame from the ``context`` frames before it. Values lie in [-1, 1].

    Encoding is apart from predicting, so that a frame is encoded once for all the predictions that use it.

    Args:
        image_size: The side of a frame.
        channels: Its channels.
        context: The frames that a prediction is made from.
        fold: Squares of this side are folded into channels, which keeps their detail at a fraction of the cost.
        widths: The channels at each level of the U-Net.
        skip_kernel: The kernel that merges the context frames' maps.
        dim: The width of a token.
        num_heads: Attention heads.
        mlp_ratio: The width of a block's MLP over ``dim``.
        temporal_depth: Blocks of the temporal transformer.
        spatial_depth: Blocks of the spatial transformer.
        predict_change: Predict the change from the last frame, starting from none.
        judge_pace: Also tell, place by place, whether the context looks sped up.
    """

    def __init__(
        self,
        *,
        image_size: int,
        channels: int,
        context: int,
        fold: int,
        widths: Sequence[int],
        skip_kernel: int,
        dim: int,
        num_heads: int,
        mlp_ratio: float,
        temporal_depth: int,
        spatial_depth: int,
        predict_change: bool,
        judge_pace: bool,
    ) -> None:
        super().__init__()
        self.fold = fold
        self.predict_change = predict_change
        self.grid = image_size // fold // 2 ** (len(widths) - 1) // _PATCH
        positions = self.grid**2
        self.encoder = Encoder(channels=channels * fold**2, widths=widths)
        self.patch_projection = nn.Conv2d(widths[-1], dim, _PATCH, stride=_PATCH)
        self.temporal = TemporalTransformer(
            positions=positions,
            context=context,
            dim=dim,
            depth=temporal_depth,
            num_heads=num_heads,
            mlp_ratio=mlp_ratio,
        )
        self.spatial = SpatialTransformer(
            positions=positions, dim=dim, depth=spatial_depth, num_heads=num_heads, mlp_ratio=mlp_ratio
        )
        self.decoder = nn.ModuleList(
            DecoderStage(in_channels=coarser, width=width, context=context, skip_kernel=skip_kernel)
            for coarser, width in zip([dim, *widths[:0:-1]], widths[::-1], strict=True)
        )
        self.head = nn.Conv2d(widths[0], channels * fold**2, 3, padding=1)
        self.pace_head = nn.Conv2d(widths[0], 1, 3, padding=1) if judge_pace else None
        if predict_change:
            self._start_from_no_change()

    def encode(self, frames: Tensor) -> Encoding:
        """Encode frames (N, C, H, W) into themselves, their maps from fine to coarse, and their tokens."""
        folded = nn.functional.pixel_unshuffle(frames, self.fold) if self.fold > 1 else frames
        maps = self.encoder(_channels_last(folded))
        tokens = self.patch_projection(maps[-1]).flatten(2).transpose(1, 2)  # (N, positions, D)
        return [frames, *maps, tokens]

    def predict(self, context: Sequence[Encoding]) -> Prediction:
        """Predict from the encodings of the frames before them, oldest first."""
        frames, *maps, tokens = (list(parts) for parts in zip(*context, strict=True))
        predicted = self.spatial(self.temporal(torch.stack(tokens, dim=2)))  # (B, positions, D)
        features = predicted.transpose(1, 2).unflatten(2, (self.grid, self.grid))  # (B, D, h, w)
        for stage, level in zip(self.decoder, reversed(maps), strict=True):
            features = stage(features, level)
        output = self.head(features).float()
        if self.fold > 1:
            output = nn.functional.pixel_shuffle(output, self.fold)
        return Prediction(
            frames=frames[-1] + _CHANGE_SCALE * output if self.predict_change else output.tanh(),
            pace=None if self.pace_head is None else _PACE_SCALE * self.pace_head(features).float(),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """Predict the frame (B, C, H, W) that follows frames (B, context, C, H, W)."""
        return self.predict([self.encode(frame) for frame in frames.unbind(1)]).frames

    def _start_from_no_change(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                # Torch's default shrinks the signal at every layer, which a few minutes of training cannot undo.
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
                nn.init.zeros_(module.bias)
        for head in filter(None, (self.head, self.pace_head)):
            nn.init.zeros_(head.weight)


def _channels_last(maps: Tensor) -> Tensor:
    return maps if torch.jit.is_tracing() else maps.contiguous(memory_format=torch.channels_last)
