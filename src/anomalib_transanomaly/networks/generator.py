"""The frame predictor: a U-Net with the two transformers at its narrowest point."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn

from .transformers import SpatialTransformer, TemporalTransformer
from .unet import DecoderStage, Encoder, joined

State = dict[str, Tensor]
"""What is kept of some frames, by name. Each tensor has one entry for each frame along its first axis."""

_PATCH = 2
_CHANGE_SCALE = 0.25  # changes are small, and Adam's steps should be too


class Generator(nn.Module):
    """Predicts a frame from the ``context`` frames before it. Values lie in [-1, 1].

    Encoding and decoding are separate steps, so that a frame is encoded once for all the predictions that use it.

    Args:
        image_size: The side of a frame.
        channels: Its channels.
        context: The frames that a prediction is made from.
        fold: Squares of this side are folded into channels, which keeps their detail at a fraction of the cost.
        widths: The channels at each level of the U-Net.
        decoder_widths: The decoder's, if they differ.
        skip_kernel: The kernel that merges the context frames' maps.
        dim: The width of a token.
        num_heads: Attention heads.
        mlp_ratio: The width of a block's MLP over ``dim``.
        temporal_depth: Blocks of the temporal transformer.
        spatial_depth: Blocks of the spatial transformer.
        predict_change: Predict the change from the last frame, starting from none.
        has_pace_head: Also tell, place by place, whether the context looks sped up.
    """

    def __init__(
        self,
        *,
        image_size: int,
        channels: int,
        context: int,
        fold: int,
        widths: Sequence[int],
        decoder_widths: Sequence[int] | None = None,
        skip_kernel: int,
        dim: int,
        num_heads: int,
        mlp_ratio: float,
        temporal_depth: int,
        spatial_depth: int,
        predict_change: bool,
        has_pace_head: bool,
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
        rising = (decoder_widths or widths)[::-1]
        self.decoder = nn.ModuleList(
            DecoderStage(in_channels=coarser, skip_width=skip, width=width, context=context, skip_kernel=skip_kernel)
            for coarser, skip, width in zip([dim, *rising[:-1]], widths[::-1], rising, strict=True)
        )
        self.head = nn.Conv2d(rising[-1], channels * fold**2, 3, padding=1)
        self.pace_head = _pace_head(context * widths[0], widths[0]) if has_pace_head else None
        if predict_change:
            self._start_from_no_change()
        else:
            self._start_from_glorot()

    def encode(self, frames: Tensor) -> State:
        """Encode frames (N, C, H, W) into maps (N, h, w, width), ``map0`` the finest, and ``tokens``."""
        folded = nn.functional.pixel_unshuffle(frames, self.fold) if self.fold > 1 else frames
        maps = self.encoder(_channels_last(folded))
        state = {f"map{level}": rearrange(each, "n c h w -> n h w c") for level, each in enumerate(maps)}
        return state | {"tokens": rearrange(self.patch_projection(maps[-1]), "n d h w -> n (h w) d")}

    def decode(self, context: Sequence[State]) -> Tensor:
        """Return the head's output, given the states of the frames before the one to predict, oldest first."""
        tokens = torch.stack([state["tokens"] for state in context], dim=2)
        features = rearrange(self.spatial(self.temporal(tokens)), "b (h w) d -> b d h w", h=self.grid)
        for level, stage in zip(reversed(range(len(self.decoder))), self.decoder, strict=True):
            features = stage(features, [state[f"map{level}"] for state in context])
        return self.head(features)

    def to_frame(self, output: Tensor, last_frame: Tensor) -> Tensor:
        """Turn the head's output into the predicted frames (B, C, H, W), in fp32."""
        output = self._unfolded(output).float()
        return last_frame + _CHANGE_SCALE * output if self.predict_change else output.tanh()

    def pace_logits(self, context: Sequence[State]) -> Tensor | None:
        """Return the logits (B, 1, h, w) that each place of a context is sped up, if there is a head for it."""
        if self.pace_head is None:
            return None
        return self.pace_head(joined([state["map0"] for state in context])).float()

    def forward(self, frames: Tensor) -> Tensor:
        """Predict the frame (B, C, H, W) that follows frames (B, context, C, H, W)."""
        return self.to_frame(self.decode([self.encode(frame) for frame in frames.unbind(1)]), frames[:, -1])

    def _unfolded(self, output: Tensor) -> Tensor:
        """Torch's ``pixel_shuffle``, which OpenVINO runs at half this speed."""
        pixels = rearrange(output, "b c h w -> b h w c")
        return rearrange(pixels, "b h w (c down across) -> b c (h down) (w across)", down=self.fold, across=self.fold)

    def _start_from_glorot(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and module.bias is not None:
                nn.init.xavier_uniform_(module.weight)  # it learns faster from this than from torch's default
                nn.init.zeros_(module.bias)

    def _start_from_no_change(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                # Torch's default shrinks the signal at every layer, which a few minutes of training cannot undo.
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
                nn.init.zeros_(module.bias)
        nn.init.zeros_(self.head.weight)


def _pace_head(channels: int, width: int) -> nn.Sequential:
    """The head sees a small patch of the finest maps: with a wider view it would rate a figure by its neighbours."""
    return nn.Sequential(
        nn.Conv2d(channels, width, 2, stride=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, 1, 1),
    )


def _channels_last(maps: Tensor) -> Tensor:
    return maps if torch.jit.is_tracing() else maps.contiguous(memory_format=torch.channels_last)
