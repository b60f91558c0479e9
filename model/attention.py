"""Self-attention over packed sequences. A row of the batch holds several sequences, and each attends only to itself."""

from functools import lru_cache
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .cpu_ops import Dropout, upcast
from .flash import NO_WINDOW, Sequences, flash_attention
from .settings import LOCAL_RADIUS, ModelSettings

BANDED_FROM = 512  # in shorter rows, gathering each block's neighbours costs more than it saves


class Mask(NamedTuple):
    bias: Tensor  # added to the scores: [rows, 1, seq_len, seq_len], or if banded [rows * blocks, 1, block, 3 * block]
    banded: bool  # each block of LOCAL_RADIUS queries attends only to its own keys and those of the adjacent blocks


class Window(NamedTuple):
    """The sequence boundaries and window radius that FlashAttention takes instead of a mask."""

    sequences: Sequences
    radius: int


class View(NamedTuple):
    """The attention mask and rotary embeddings of a batch, shared by all global layers or by all local layers."""

    visible: Mask | Window
    rotation: tuple[Tensor, Tensor] | None  # cos and sin, [rows, seq_len, 1, head_size / 2]


def make_view(
    positions: Tensor, settings: ModelSettings, local: bool, dtype: torch.dtype, sequences: Sequences | None = None
) -> View:
    """Build a view for FlashAttention if `sequences` is given, and for SDPA with a mask otherwise."""
    radius = LOCAL_RADIUS if local else NO_WINDOW
    visible = Window(sequences, radius) if sequences else _make_mask(positions, local, dtype)
    if not settings.modern:
        return View(visible, None)
    base = settings.local_rope_base if local else settings.rope_base
    cos, sin = _rotations(base, settings.head_size, positions.shape[1], dtype, positions.device)[:, positions, None]
    return View(visible, (cos, sin))


@lru_cache(maxsize=8)
def _rotations(base: float, head_size: int, seq_len: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Compute the rotary cos and sin, [2, seq_len, head_size / 2]. Unlike a buffer, this covers only lengths in use."""
    exponents = torch.arange(0, head_size, 2, device=device) / head_size
    angles = torch.arange(seq_len, device=device)[:, None] / base**exponents  # 16 bits would be too coarse for these
    return torch.stack((angles.cos(), angles.sin())).to(dtype)


def _make_mask(positions: Tensor, local: bool, dtype: torch.dtype) -> Mask:
    banded = local and positions.shape[1] >= BANDED_FROM
    queries = keys = (positions == 0).cumsum(dim=1)  # the number of each token's sequence
    if banded:
        queries, keys = _blocks(queries), _bands(keys)
    # Every token attends to itself, so no row of scores is fully masked, which would give NaN in some kernels.
    visible = queries[:, :, None] == keys[:, None, :]
    if local:
        shift = LOCAL_RADIUS if banded else 0
        visible = visible.triu(shift - LOCAL_RADIUS).tril(shift + LOCAL_RADIUS)
    return Mask(upcast(torch.zeros_like(visible, dtype=dtype)).masked_fill_(~visible, float("-inf"))[:, None], banded)


def pick(x: Tensor, indices: Tensor | None) -> Tensor:
    """Gather x [rows, seq_len, hidden] at `indices` [rows, slots]. Return all of x if `indices` is None."""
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
            attended = flash_attention(query, key, value, *view.visible, self.dropout.active_p)
        else:
            if view.visible.banded:
                query, key, value = _blocks(query), _bands(key), _bands(value)
            heads_first = (part.transpose(1, 2) for part in (query, key, value))
            attended = self._mix(view.visible.bias, *heads_first).transpose(1, 2)
        return cast(Tensor, self.out(pick(attended.reshape(len(x), -1, x.shape[2])[:, : x.shape[1]], indices)))

    def _mix(self, mask: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key = upcast(query), upcast(key)  # rounding the scores to 16 bits makes the gradient inaccurate
        if query.is_cpu and self.dropout.active_p:  # on a CPU, SDPA has no fused kernel with dropout
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            return cast(Tensor, self.dropout(scores.add_(mask).softmax(dim=-1).to(value.dtype)) @ value)
        return F.scaled_dot_product_attention(query, key, upcast(value), mask, self.dropout.active_p).to(value.dtype)


def _blocks(x: Tensor) -> Tensor:
    """Reshape [rows, seq_len, ...] to [rows * blocks, block, ...]."""
    return _padded(x, 0).flatten(0, 1)


def _bands(x: Tensor) -> Tensor:
    """Join each block with its two neighbours: [rows, seq_len, ...] becomes [rows * blocks, 3 * block, ...]."""
    blocks = _padded(x, LOCAL_RADIUS)
    return torch.cat((blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]), dim=2).flatten(0, 1)


def _padded(x: Tensor, margin: int) -> Tensor:
    padding = (0, 0) * (x.ndim - 2) + (margin, margin + -x.shape[1] % LOCAL_RADIUS)
    return torch.unflatten(F.pad(x, padding), 1, (-1, LOCAL_RADIUS))


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)
