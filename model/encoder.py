"""The transformer encoder. One implementation serves every architecture."""

from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from .attention import Attention, View, make_view, pick
from .cpu_ops import Dropout, EmbeddingTable, Norm
from .flash import Sequences
from .settings import Checkpointing, ModelSettings

VOCAB_MULTIPLE = 64  # the vocabulary is padded to a multiple of this, for faster matrix products

_keep_linear_outputs = partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
)


class Embeddings(nn.Module):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.learned_positions, self.position_offset = not settings.modern, settings.position_offset
        self.tokens = EmbeddingTable(vocab_size + -vocab_size % VOCAB_MULTIPLE, settings.hidden)
        self.has_segments = settings.has_segments
        if self.learned_positions:
            self.positions = EmbeddingTable(settings.position_offset + settings.max_positions, settings.hidden)
        if self.has_segments:
            self.segments = EmbeddingTable(settings.segments, settings.hidden)
        self.norm = nn.Identity() if settings.arch == "preln" else Norm(settings)
        self.dropout = Dropout(settings.dropout)

    def forward(self, input_ids: Tensor, positions: Tensor, segments: Tensor | None) -> Tensor:
        x = self.tokens(input_ids)
        if self.has_segments:
            x = x + self.segments(torch.zeros_like(input_ids) if segments is None else segments)
        if self.learned_positions:
            x = x + self.positions(positions + self.position_offset)
        return cast(Tensor, self.dropout(self.norm(x)))


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.gated = settings.modern
        width = settings.intermediate
        self.up = nn.Linear(settings.hidden, 2 * width if self.gated else width, bias=not settings.modern)
        # Each architecture applies dropout where its `transformers` class does.
        self.inner_dropout = Dropout(settings.dropout if self.gated else 0.0)
        self.down = nn.Linear(width, settings.hidden, bias=not settings.modern)
        self.outer_dropout = Dropout(0.0 if self.gated else settings.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(x)
        if self.gated:
            x, gate = x.chunk(2, dim=-1)
            x = F.gelu(x) * gate
        else:
            x = F.gelu(x)
        return cast(Tensor, self.outer_dropout(self.down(self.inner_dropout(x))))


class Layer(nn.Module):
    def __init__(self, settings: ModelSettings, index: int) -> None:
        super().__init__()
        self.pre_norm = settings.pre_norm
        # In `modern`, the first layer's input has just passed through the embedding norm.
        self.attention_norm = nn.Identity() if settings.modern and index == 0 else Norm(settings)
        self.attention = Attention(settings)
        self.dropout = Dropout(0.0 if settings.arch == "distilbert" else settings.dropout)
        self.feed_forward_norm = Norm(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, x: Tensor, view: View, indices: Tensor | None, checkpointing: Checkpointing) -> Tensor:
        # Reentrant checkpointing fires a parameter's hook twice, which has made ZeRO lose gradients.
        if checkpointing == "full":
            return cast(Tensor, checkpoint(self._compute, x, view, indices, use_reentrant=False))
        if checkpointing == "selective":
            output = checkpoint(self._compute, x, view, indices, use_reentrant=False, context_fn=_keep_linear_outputs)
            return cast(Tensor, output)
        return self._compute(x, view, indices)

    def _compute(self, x: Tensor, view: View, indices: Tensor | None) -> Tensor:
        if self.pre_norm:
            # The residual stream is unbounded: ModernBERT-base's reaches 40,000, and fp16 overflows at 65,504.
            residual = pick(x.float() if x.dtype == torch.float16 else x, indices)
            x = residual + self.dropout(self.attention(self.attention_norm(x), view, indices))
            return cast(Tensor, x + self.feed_forward(self.feed_forward_norm(x)))
        x = self.attention_norm(pick(x, indices) + self.dropout(self.attention(x, view, indices)))
        return cast(Tensor, self.feed_forward_norm(x + self.feed_forward(x)))


class Encoder(nn.Module):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.gradient_checkpointing: Checkpointing = "none"
        self.embeddings = Embeddings(settings, vocab_size)
        self.layers = nn.ModuleList(Layer(settings, index) for index in range(settings.layers))
        self.final_norm = Norm(settings) if settings.pre_norm else nn.Identity()

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        segments: Tensor | None = None,
        indices: Tensor | None = None,
        sequences: Sequences | None = None,
    ) -> Tensor:
        """Encode packed sequences. The inputs are [rows, seq_len], and a position of 0 starts a new sequence.

        If `indices` [rows, slots] is given, the last layer computes and returns only those tokens. If `sequences` is
        given, attention uses FlashAttention.
        """
        x = self.embeddings(input_ids, positions, segments)  # [rows, seq_len, hidden]
        locality = [self.settings.is_local(index) for index in range(len(self.layers))]
        views = {local: make_view(positions, self.settings, local, x.dtype, sequences) for local in set(locality)}
        for layer, local in zip(self.layers, locality, strict=True):
            wanted = indices if layer is self.layers[-1] else None
            x = layer(x, views[local], wanted, self.gradient_checkpointing if self.training else "none")
        return cast(Tensor, self.final_norm(x))
