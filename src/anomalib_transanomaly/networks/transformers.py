"""The temporal and spatial transformers between the encoder and the decoder."""

import torch
from torch import Tensor, nn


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
        heads = self.qkv(tokens).unflatten(-1, (3 * self.num_heads, -1)).transpose(1, 2)  # (B, 3 heads, L, D / heads)
        attended = nn.functional.scaled_dot_product_attention(*heads.split(self.num_heads, dim=1))
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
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
        predicted = self.blocks(groups.flatten(0, 1))[:, 0]  # each group is a sequence of its own
        return predicted.unflatten(0, (-1, len(self.prediction_token)))


class SpatialTransformer(nn.Module):
    """Lets the prediction tokens of all positions attend to each other."""

    def __init__(self, *, positions: int, dim: int, depth: int, num_heads: int, mlp_ratio: float) -> None:
        super().__init__()
        self.position_embedding = _embedding(positions, dim)
        self.blocks = _blocks(depth, dim=dim, num_heads=num_heads, mlp_ratio=mlp_ratio)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform tokens (B, positions, D)."""
        return self.blocks(tokens + self.position_embedding)
