"""The encoder with its pretraining heads."""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.hashing import key
from .cpu_ops import Norm
from .encoder import Encoder
from .flash import Sequences
from .settings import LOCAL_RADIUS, ModelSettings


class Logits(NamedTuple):
    tokens: Tensor  # [rows, slots, padded vocabulary]
    pairs: Tensor | None  # [rows, pair slots, 2]


class MaskedTokenHead(nn.Module):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.dense = nn.Linear(settings.hidden, settings.hidden, bias=not settings.modern)
        self.norm = Norm(settings)
        self.bias = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, x: Tensor, token_embeddings: Tensor) -> Tensor:
        # The ids that pad the vocabulary get zero probability, and so no gradient.
        bias = F.pad(self.bias, (0, len(token_embeddings) - len(self.bias)), value=float("-inf"))
        return F.linear(self.norm(F.gelu(self.dense(x))), token_embeddings, bias)


class PairHead(nn.Module):
    """Maps the hidden state of each [CLS] token to two logits; class 0 means "is next"."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.pooler = nn.Linear(settings.hidden, settings.hidden)
        self.classifier = nn.Linear(settings.hidden, 2)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.classifier(torch.tanh(self.pooler(x))))


class PretrainingModel(nn.Module):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings, self.vocab_size = settings, vocab_size
        self.encoder = Encoder(settings, vocab_size)
        self.mlm = MaskedTokenHead(settings, vocab_size)
        self.pair = PairHead(settings) if settings.has_pair_head else None
        self._initialise()

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        targets: Tensor,
        segments: Tensor | None = None,
        pair_places: Tensor | None = None,
        sequences: Sequences | None = None,
    ) -> Logits:
        """Compute logits only at the indices `targets` [rows, slots] and `pair_places` [rows, pair slots]."""
        if self.pair is None or pair_places is None or not pair_places.numel():
            return Logits(self.token_logits(self.encoder(input_ids, positions, segments, targets, sequences)), None)
        hidden = self.encoder(input_ids, positions, segments, torch.cat((targets, pair_places), dim=1), sequences)
        at_targets, at_pairs = hidden.tensor_split([targets.shape[1]], dim=1)
        return Logits(self.token_logits(at_targets), self.pair(at_pairs))

    def token_logits(self, hidden: Tensor) -> Tensor:
        return cast(Tensor, self.mlm(hidden, self.encoder.embeddings.tokens.weight))

    def count_parameters(self) -> int:
        """Count the parameters as the exported model has them, without the vocabulary's padding."""
        padding = self.encoder.embeddings.tokens.weight[self.vocab_size :]
        return sum(parameter.numel() for parameter in self.parameters()) - padding.numel()

    def training_flops(self, seq_len: int, mask_rate: float) -> float:
        """Count matmul FLOPs per token, forward and backward, without recomputation or keys outside a local window."""
        hidden, layers = self.settings.hidden, self.settings.layers
        layer = sum(weight.numel() for weight in self.encoder.layers[0].parameters() if weight.ndim == 2)
        # The head, and all of the last layer except its QKV projection, run only at the masked tokens.
        at_targets_only = layer - 3 * hidden**2 + hidden * (hidden + self.vocab_size)
        keys = sum(
            min(seq_len, 2 * LOCAL_RADIUS) if self.settings.is_local(index) else seq_len for index in range(layers)
        )
        everywhere = (layers - 1) * layer + 3 * hidden**2 + 2 * keys * hidden
        return 6 * (everywhere + mask_rate * at_targets_only)

    @torch.no_grad()
    def _initialise(self) -> None:
        std = self.settings.init_std
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                # Pre-LN sums every branch into one stream, whose variance would grow with the depth.
                shrink = self.settings.pre_norm and name.endswith(("attention.out", "feed_forward.down"))
                module.weight.normal_(std=std / math.sqrt(2 * self.settings.layers) if shrink else std)
            if isinstance(module, nn.Linear) and module.bias is not None:
                module.bias.zero_()
        self.encoder.embeddings.tokens.weight[self.vocab_size :] = 0


def seeded_model(settings: ModelSettings, vocab_size: int, seed: int) -> PretrainingModel:
    torch.manual_seed(key("weights", seed))
    return PretrainingModel(settings, vocab_size)
