"""Pack a split's documents into rows of `seq_len` tokens, any of which can be located without reading earlier ones.

Picture the documents on a ring of slots, each followed by a gap with one slot per special token of a sequence. A row
covers `seq_len - gap` slots: each gap inside it makes room for one sequence's special tokens, and the `gap` spare
slots do so for its last sequence. Only a row that begins or ends in a gap, and an epoch's last row, need padding.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from ...common.hashing import scramble
from ..manifest import Shard
from ..shard_reader import ShardReader, Tokens


class Piece(NamedTuple):
    """All or part of a document."""

    shard: ShardReader
    shard_number: int
    begin: int  # an index into the shard's tokens
    end: int

    @property
    def length(self) -> int:
        return self.end - self.begin

    @property
    def tokens(self) -> Tokens:
        return self.shard.tokens(self.begin, self.end)

    def resliced(self, begin: int, end: int) -> "Piece":
        return Piece(self.shard, self.shard_number, begin, end)


class Ring:
    def __init__(self, shards: list[Shard], gap: int, reader: Callable[[int], ShardReader]) -> None:
        """`reader` opens a shard by its number."""
        self._starts = [0, *accumulate(shard.tokens + gap * shard.documents for shard in shards)]
        self._gap, self._reader, self.slots = gap, reader, self._starts[-1]

    def pieces(self, slots: range) -> Iterator[Piece]:
        """Yield the document pieces in a range of slots, which may go around the ring."""
        slot, remaining = slots.start, slots.stop - slots.start
        while remaining > 0:
            slot %= self.slots
            shard = bisect_right(self._starts, slot) - 1
            taken = min(remaining, self._starts[shard + 1] - slot)
            start = slot - self._starts[shard]
            yield from self._between(shard, start, start + taken)
            slot += taken
            remaining -= taken

    def around(self, seed: int, reach: int) -> Piece:
        """Return the tokens within `reach` of a random position chosen by `seed`. They may span several documents."""
        number = bisect_right(self._starts, seed % self.slots) - 1
        shard = self._reader(number)
        middle = scramble(seed) % shard.token_count
        return Piece(shard, number, max(0, middle - reach), min(shard.token_count, middle + reach))

    def _between(self, number: int, start: int, stop: int) -> Iterator[Piece]:
        shard, gap = self._reader(number), self._gap
        first = shard.document_at(start, gap)
        offsets = shard.offsets(first, (stop - start) // (gap + 1) + 3).data  # no document has under gap + 1 slots
        for document, (its_begin, its_end) in enumerate(pairwise(offsets), start=first):
            begin, end = max(its_begin, start - gap * document), min(its_end, stop - gap * document)
            if begin < end:
                yield Piece(shard, number, begin, end)
            if stop - gap * document <= its_end + gap:
                return
