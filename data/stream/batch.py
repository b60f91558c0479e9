"""The tensors of some rows."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .masking import NO_LABEL


class Batch(NamedTuple):
    input_ids: Tensor  # [rows, seq_len]
    positions: Tensor  # [rows, seq_len]; 0 starts a sequence, so each padding token is alone in one
    targets: Tensor  # [rows, slots], places in the row
    labels: Tensor  # [rows, slots], NO_LABEL in unused slots
    lengths: Tensor  # [rows], tokens that are not padding
    segments: Tensor  # [rows, seq_len], 1 in the second half of a pair
    pair_places: Tensor  # [rows, pair slots], of each pair's [CLS]; there are no slots without a pair task
    pair_labels: Tensor  # [rows, pair slots], NO_LABEL in unused slots

    @classmethod
    def of_whole_rows(cls, input_ids: Tensor, labels: Tensor) -> Self:
        """For tests of the machinery: each row is one sequence, whose first places are the targets."""
        rows, seq_len = input_ids.shape
        places = torch.arange(seq_len).repeat(rows, 1)
        targets, lengths, no_pairs = places[:, : labels.shape[1]], torch.full((rows,), seq_len), places[:, :0]
        return cls(input_ids, places, targets, labels, lengths, torch.zeros_like(places), no_pairs, no_pairs)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The model's arguments."""
        return self.input_ids, self.positions, self.targets, self.segments, self.pair_places

    def to(self, device: torch.device) -> "Batch":
        # A copy from memory that is not pinned may have to wait for the GPU.
        fields = (field.pin_memory() if device.type == "cuda" else field for field in self)
        return Batch(*(field.to(device, non_blocking=True) for field in fields))

    def padded(self, rows: int, slots: int) -> "Batch":
        """With more rows and more slots for targets. They have no labels, so the loss and its gradient stay."""
        if self.labels.shape == (rows, slots):
            return self
        grown = {}
        for name, field in self._asdict().items():
            rest = (slots,) if name in ("targets", "labels") else field.shape[1:]
            grown[name] = field.new_full((rows, *rest), NO_LABEL if name.endswith("labels") else 0)
            grown[name][tuple(map(slice, field.shape))] = field
        grown["positions"][len(self.positions) :] = torch.arange(self.positions.shape[1])  # one sequence a row
        return Batch(**grown)

    def split(self, rows: int) -> Iterator["Batch"]:
        return (Batch(*(field[start : start + rows] for field in self)) for start in range(0, len(self.labels), rows))
