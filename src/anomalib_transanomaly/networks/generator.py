"""The frame predictor: a U-Net with the two transformers at its narrowest point."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .transformers import SpatialTransformer, TemporalTransformer
from .unet import DecoderStage, Encoder

Encoding = list[Tensor]
"""What predictions need of some frames, each tensor batched along its first axis."""

_PATCH = 2
_CHANGE_SCALE = 0.25  # changes are small, and Adam's steps should be too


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
        self.pace_head = _pace_head(context * widths[0], widths[0]) if judge_pace else None
        if predict_change:
            self._start_from_no_change()

    def encode(self, frames: Tensor) -> Encoding:
        """Encode frames (N, C, H, W) into themselves, maps (N, h, w, width) from fine to coarse, and tokens."""
        folded = nn.functional.pixel_unshuffle(frames, self.fold) if self.fold > 1 else frames
        maps = self.encoder(_channels_last(folded))
        tokens = self.patch_projection(maps[-1]).flatten(2).transpose(1, 2)  # (N, positions, D)
        return [frames, *(level.permute(0, 2, 3, 1) for level in maps), tokens]

    def predict(self, context: Sequence[Encoding]) -> Tensor:
        """Predict frames (B, C, H, W) from the encodings of the frames before them, oldest first."""
        frames, *maps, tokens = (list(parts) for parts in zip(*context, strict=True))
        predicted = self.spatial(self.temporal(torch.stack(tokens, dim=2)))  # (B, positions, D)
        features = predicted.transpose(1, 2).unflatten(2, (self.grid, self.grid))  # (B, D, h, w)
        for stage, level in zip(self.decoder, reversed(maps), strict=True):
            features = stage(features, level)
        output = self.head(features).float()
        if self.fold > 1:
            output = nn.functional.pixel_shuffle(output, self.fold)
        return frames[-1] + _CHANGE_SCALE * output if self.predict_change else output.tanh()

    def judge_pace(self, context: Sequence[Encoding]) -> Tensor | None:
        """Return the logits (B, 1, h, w) that each place of a context is sped up, if there is a head for it."""
        if self.pace_head is None:
            return None
        return self.pace_head(torch.cat([encoding[1] for encoding in context], dim=-1).permute(0, 3, 1, 2)).float()

    def forward(self, frames: Tensor) -> Tensor:
        """Predict the frame (B, C, H, W) that follows frames (B, context, C, H, W)."""
        return self.predict([self.encode(frame) for frame in frames.unbind(1)])

    def _start_from_no_change(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                # Torch's default shrinks the signal at every layer, which a few minutes of training cannot undo.
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
                nn.init.zeros_(module.bias)
        nn.init.zeros_(self.head.weight)


def _pace_head(channels: int, width: int) -> nn.Sequential:
    """It sees little of the finest maps only: from a wider view it would copy the verdict of a figure's neighbours."""
    return nn.Sequential(
        nn.Conv2d(channels, width, 2, stride=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, 1, 1),
    )


def _channels_last(maps: Tensor) -> Tensor:
    return maps if torch.jit.is_tracing() else maps.contiguous(memory_format=torch.channels_last)
