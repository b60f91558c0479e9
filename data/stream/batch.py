"""The tensors of a batch. Each row is a packed sequence: one or more [CLS] ... [SEP] sequences laid end to end."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .masking import NO_LABEL


class Batch(NamedTuple):
    input_ids: Tensor  # [rows, seq_len]
    positions: Tensor  # [rows, seq_len]; 0 starts a sequence, so each padding token is a sequence of its own
    targets: Tensor  # [rows, slots], the index in its row of each token to predict
    labels: Tensor  # [rows, slots], NO_LABEL in unused slots
    lengths: Tensor  # [rows], the number of tokens that are not padding
    segments: Tensor  # [rows, seq_len], 1 in the second half of a pair
    pair_places: Tensor  # [rows, pair slots], the index of each pair's [CLS]; no slots without a pair task
    pair_labels: Tensor  # [rows, pair slots], NO_LABEL in unused slots

    @classmethod
    def of_whole_rows(cls, input_ids: Tensor, labels: Tensor) -> Self:
        """Build a synthetic batch for self-checks: each row is one sequence, and its first tokens are the targets."""
        rows, seq_len = input_ids.shape
        indices = torch.arange(seq_len).repeat(rows, 1)
        targets, lengths, no_pairs = indices[:, : labels.shape[1]], torch.full((rows,), seq_len), indices[:, :0]
        return cls(input_ids, indices, targets, labels, lengths, torch.zeros_like(indices), no_pairs, no_pairs)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The arguments of the model's `forward`."""
        return self.input_ids, self.positions, self.targets, self.segments, self.pair_places

    def to(self, device: torch.device) -> "Batch":
        # Copying from unpinned memory may block until the GPU is idle.
        fields = (field.pin_memory() if device.type == "cuda" else field for field in self)
        return Batch(*(field.to(device, non_blocking=True) for field in fields))

    def padded(self, rows: int, slots: int) -> "Batch":
        """Pad to `rows` rows and `slots` targets. The padding has no labels, so the loss and gradient do not change."""
        if self.labels.shape == (rows, slots):
            return self
        padded = {}
        for name, field in self._asdict().items():
            rest = (slots,) if name in ("targets", "labels") else field.shape[1:]
            padded[name] = field.new_full((rows, *rest), NO_LABEL if name.endswith("labels") else 0)
            padded[name][tuple(map(slice, field.shape))] = field
        padded["positions"][len(self.positions) :] = torch.arange(self.positions.shape[1])  # one sequence per row
        return Batch(**padded)

    def split(self, rows: int) -> Iterator["Batch"]:
        return (Batch(*(field[start : start + rows] for field in self)) for start in range(0, len(self.labels), rows))
