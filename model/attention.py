"""Self-attention over packed rows, where each sequence sees only itself."""

from functools import lru_cache
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .cpu_ops import Dropout, widened
from .flash import NO_WINDOW, Sequences, flash_attention
from .settings import LOCAL_RADIUS, ModelSettings

BANDED_FROM = 512  # in shorter rows, gathering each block's neighbours costs more than it saves


class Mask(NamedTuple):
    bias: Tensor  # added to the scores: [rows, 1, seq_len, seq_len], or if banded [rows * blocks, 1, block, 3 * block]
    banded: bool  # each block of LOCAL_RADIUS queries meets only its own keys and those of the blocks beside it


class Window(NamedTuple):
    """What FlashAttention takes instead of a mask."""

    sequences: Sequences
    radius: int


class View(NamedTuple):
    """What the layers of one kind, global or local, know about a batch's positions."""

    visible: Mask | Window
    rotation: tuple[Tensor, Tensor] | None  # cos and sin, [rows, seq_len, 1, head_size / 2]


def make_view(
    positions: Tensor, settings: ModelSettings, local: bool, dtype: torch.dtype, sequences: Sequences | None = None
) -> View:
    """With `sequences`, attention is FlashAttention. Without, it is SDPA under a mask."""
    radius = LOCAL_RADIUS if local else NO_WINDOW
    visible = Window(sequences, radius) if sequences else _make_mask(positions, local, dtype)
    if not settings.modern:
        return View(visible, None)
    base = settings.local_rope_base if local else settings.rope_base
    cos, sin = _rotations(base, settings.head_size, positions.shape[1], dtype, positions.device)[:, positions, None]
    return View(visible, (cos, sin))


@lru_cache(maxsize=8)
def _rotations(base: float, head_size: int, seq_len: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """cos and sin, [2, seq_len, head_size / 2]. Not a buffer, since only lengths in use are wanted."""
    exponents = torch.arange(0, head_size, 2, device=device) / head_size
    angles = torch.arange(seq_len, device=device)[:, None] / base**exponents  # 16 bits would be too coarse for these
    return torch.stack((angles.cos(), angles.sin())).to(dtype)


def _make_mask(positions: Tensor, local: bool, dtype: torch.dtype) -> Mask:
    banded = local and positions.shape[1] >= BANDED_FROM
    queries = keys = (positions == 0).cumsum(dim=1)  # the number of each token's sequence
    if banded:
        queries, keys = _blocks(queries), _bands(keys)
    # Every token sees itself, so no row of scores is wholly masked, which gives NaN in some kernels.
    visible = queries[:, :, None] == keys[:, None, :]
    if local:
        shift = LOCAL_RADIUS if banded else 0
        visible = visible.triu(shift - LOCAL_RADIUS).tril(shift + LOCAL_RADIUS)
    return Mask(widened(torch.zeros_like(visible, dtype=dtype)).masked_fill_(~visible, float("-inf"))[:, None], banded)


def pick(x: Tensor, indices: Tensor | None) -> Tensor:
    """[rows, seq_len, hidden] at `places` [rows, slots], or everywhere."""
    return x if indices is None else x.gather(1, indices[:, :, None].expand(-1, -1, x.shape[-1]))


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.qkv = nn.Linear(settings.hidden, 3 * settings.hidden, bias=not settings.modern)
        self.dropout = Dropout(settings.dropout)
        self.out = nn.Linear(settings.hidden, settings.hidden, bias=not settings.modern)

    def forward(self, x: Tensor, view: View, indices: Tensor | None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)  # [rows, seq, heads, size]
        if view.rotation is not None:
            query, key = _rotate(query, *view.rotation), _rotate(key, *view.rotation)
        if isinstance(view.visible, Window):
            mixed = flash_attention(query, key, value, *view.visible, self.dropout.rate)
        else:
            if view.visible.banded:
                query, key, value = _blocks(query), _bands(key), _bands(value)
            heads_first = (part.transpose(1, 2) for part in (query, key, value))
            mixed = self._mix(view.visible.bias, *heads_first).transpose(1, 2)
        return cast(Tensor, self.out(pick(mixed.reshape(len(x), -1, x.shape[2])[:, : x.shape[1]], indices)))

    def _mix(self, mask: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key = widened(query), widened(key)  # scores that are rounded to 16 bits spoil the gradient
        if query.is_cpu and self.dropout.rate:  # on a CPU, SDPA has no fused kernel with dropout
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            return cast(Tensor, self.dropout(scores.add_(mask).softmax(dim=-1).to(value.dtype)) @ value)
        return F.scaled_dot_product_attention(query, key, widened(value), mask, self.dropout.rate).to(value.dtype)


def _blocks(x: Tensor) -> Tensor:
    """[rows, seq_len, ...] as [rows * blocks, block, ...]."""
    return _padded(x, 0).flatten(0, 1)


def _bands(x: Tensor) -> Tensor:
    """[rows, seq_len, ...] as [rows * blocks, 3 * block, ...]: each block between its neighbours."""
    blocks = _padded(x, LOCAL_RADIUS)
    return torch.cat((blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]), dim=2).flatten(0, 1)


def _padded(x: Tensor, margin: int) -> Tensor:
    padding = (0, 0) * (x.ndim - 2) + (margin, margin + -x.shape[1] % LOCAL_RADIUS)
    return torch.unflatten(F.pad(x, padding), 1, (-1, LOCAL_RADIUS))


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)
