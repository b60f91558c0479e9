"""Lay rows over the epochs of one corpus, so that an epoch holds every token once even if the length changes in it.

An epoch that is read at one length is the ring of packing.py, cut into rows that are then shuffled. An epoch in which
the length changes is *split*: the ring is cut into blocks of a few rows, which are shuffled and lined up with a gap
after each. Each length takes the next stretch of that line, and shuffles its rows within the stretch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...common.hashing import key, permute
from .shuffle import shuffled


class Position(NamedTuple):
    epoch: int = 0
    slot: int = 0  # on the line of a split epoch


@dataclass(frozen=True)
class Walk:
    """The rows that one corpus supplies at one sequence length."""

    gap: int
    seq_len: int
    block_slots: int
    slots: int
    start: Position
    rows: int | None  # None if no other length is planned to follow

    def spans(self, row: int, seed: int) -> Iterator[range]:
        """Yield the ranges of the ring's slots that make up a row."""
        epoch, first_slot, index, count = self._locate(row)
        planned = count if self.rows is None else min(count, self.rows - (row - index))
        origin = key("epoch", seed, epoch)  # each epoch starts elsewhere, so documents are cut at other positions
        begin = first_slot + shuffled(index, planned, origin) * self._row_slots
        if first_slot or planned < count:
            spans = self._in_blocks(begin, min(begin + self._row_slots, self._line_slots), origin)
        else:
            spans = iter([range(begin, min(begin + self._row_slots, self.slots))])
        return (range(origin + span.start, origin + span.stop) for span in spans)

    def position_after(self, rows: int) -> Position:
        epoch, first_slot, index, _ = self._locate(rows)
        return Position(epoch, first_slot + index * self._row_slots)

    def epochs_after(self, rows: int) -> float:
        epoch, slot = self.position_after(rows)
        return epoch + slot / (self._line_slots if epoch == self.start.epoch and self.start.slot else self.slots)

    def _locate(self, row: int) -> tuple[int, int, int, int]:
        """Return a row's epoch, the slot where the walk enters it, the row's index from there, and the rows there."""
        epoch, slot = self.start
        if slot:
            if row < (rest := max(0, -(-(self._line_slots - slot) // self._row_slots))):
                return epoch, slot, row, rest
            epoch, row = epoch + 1, row - rest
        per_epoch = -(-self.slots // self._row_slots)
        return epoch + row // per_epoch, 0, row % per_epoch, per_epoch

    def _in_blocks(self, begin: int, end: int, seed: int) -> Iterator[range]:
        size, whole_blocks = self.block_slots, self.slots // self.block_slots
        for index in range(begin // (size + self.gap), (end - 1) // (size + self.gap) + 1):
            block = permute(index, whole_blocks, key("blocks", seed)) if index < whole_blocks else index
            on_line, on_ring = index * (size + self.gap), block * size
            yield range(on_ring + max(0, begin - on_line), on_ring + min(size, end - on_line))

    @cached_property
    def _row_slots(self) -> int:
        return self.seq_len - self.gap

    @cached_property
    def _line_slots(self) -> int:
        return self.slots + self.gap * (self.slots // self.block_slots)
