"""The temporal and spatial transformers between the encoder and the decoder."""

from typing import cast

import torch
from einops import rearrange
from torch import Tensor, nn

_MAX_SEQUENCES = 65_535  # CUDA's fused attention has failed on larger batches


def _embedding(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))


class Block(nn.Module):
    """A pre-norm transformer block with fused attention."""

    def __init__(self, *, dim: int, num_heads: int, mlp_ratio: float) -> None:
        super().__init__()
        hidden = int(dim * mlp_ratio)
        self.num_heads = num_heads
        self.qkv = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.projection = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim))

    def forward(self, tokens: Tensor) -> Tensor:
        """Attend along L of tokens (B, L, D)."""
        heads = rearrange(self.qkv(tokens), "b l (heads d) -> b heads l d", heads=3 * self.num_heads)
        attended = nn.functional.scaled_dot_product_attention(*heads.split(self.num_heads, dim=1))
        return self._mix(tokens, rearrange(attended, "b heads l d -> b l (heads d)"))

    def first_token(self, tokens: Tensor) -> Tensor:
        """Return ``forward(tokens)[:, 0]`` without working out the other tokens."""
        parts = rearrange(self.qkv(tokens), "b l (heads d) -> b l heads d", heads=3 * self.num_heads)
        queries, keys, values = parts.split(self.num_heads, dim=2)
        logits = (queries[:, :1] * keys).sum(dim=-1, keepdim=True) * int(keys.shape[-1]) ** -0.5
        return self._mix(tokens[:, 0], (logits.softmax(dim=1) * values).sum(dim=1).flatten(1))

    def _mix(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = tokens + self.projection(attended)
        return tokens + self.mlp(tokens)


def _blocks(depth: int, *, dim: int, num_heads: int, mlp_ratio: float) -> nn.Sequential:
    return nn.Sequential(*(Block(dim=dim, num_heads=num_heads, mlp_ratio=mlp_ratio) for _ in range(depth)))


class TemporalTransformer(nn.Module):
    """Predicts each position's next token from that position's past alone."""

    def __init__(self, *, positions: int, context: int, dim: int, depth: int, num_heads: int, mlp_ratio: float) -> None:
        super().__init__()
        self.prediction_token = _embedding(positions, 1, dim)
        self.position_embedding = _embedding(positions, context + 1, dim)
        self.blocks = _blocks(depth, dim=dim, num_heads=num_heads, mlp_ratio=mlp_ratio)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the prediction tokens (B, positions, D) of tokens (B, positions, time, D)."""
        prediction_token = self.prediction_token.expand_as(tokens[:, :, :1])
        groups = torch.cat([prediction_token, tokens], dim=2) + self.position_embedding
        sequences = rearrange(groups, "b position time d -> (b position) time d")
        *earlier, last = self.blocks
        for block in earlier:
            is_short = torch.jit.is_tracing() or len(sequences) <= _MAX_SEQUENCES
            sequences = block(sequences) if is_short else torch.cat([*map(block, sequences.split(_MAX_SEQUENCES))])
        predicted = cast("Block", last).first_token(sequences)
        return rearrange(predicted, "(b position) d -> b position d", position=len(self.prediction_token))


class SpatialTransformer(nn.Module):
    """Lets the prediction tokens of all positions attend to each other."""

    def __init__(self, *, positions: int, dim: int, depth: int, num_heads: int, mlp_ratio: float) -> None:
        super().__init__()
        self.position_embedding = _embedding(positions, dim)
        self.blocks = _blocks(depth, dim=dim, num_heads=num_heads, mlp_ratio=mlp_ratio)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform tokens (B, positions, D)."""
        return self.blocks(tokens + self.position_embedding)
