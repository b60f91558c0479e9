"""Pack a split's documents into rows of `seq_len` tokens, any of which can be located without reading earlier ones.

Picture the documents on a ring of slots, each followed by a gap with one slot per special token of a sequence. A row
covers `seq_len - gap` slots: each gap inside it makes room for one sequence's special tokens, and the `gap` spare
slots do so for its last sequence. Only a row that begins or ends in a gap, and an epoch's last row, need padding.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from ...common.hashing import scramble
from ..corpus import Corpus
from ..manifest import SplitName
from ..shards import MappedShard, Tokens, map_shard

MAX_MAPPED_SHARDS = 256


class Piece(NamedTuple):
    """All or part of a document."""

    shard: MappedShard
    shard_number: int
    begin: int  # an index into the shard's tokens
    end: int

    @property
    def length(self) -> int:
        return self.end - self.begin

    @property
    def tokens(self) -> Tokens:
        return self.shard.tokens[self.begin : self.end]

    def resliced(self, begin: int, end: int) -> "Piece":
        return Piece(self.shard, self.shard_number, begin, end)


class Ring:
    def __init__(self, corpus: Corpus, split: SplitName, seq_len: int, gap: int) -> None:
        shards = corpus.manifest.splits[split]
        self._starts = [0, *accumulate(shard.tokens + gap * shard.documents for shard in shards)]
        self._map = lru_cache(MAX_MAPPED_SHARDS)(lambda index: map_shard(corpus.path / shards[index].file))
        self._gap, self._row_slots = gap, seq_len - gap
        self.slots = self._starts[-1]
        self.rows = -(-self.slots // self._row_slots)

    def pieces(self, row: int, origin: int) -> Iterator[Piece]:
        """Yield the document pieces that make up a row, where row 0 starts at slot `origin`."""
        slot = origin + row * self._row_slots
        remaining = min(self._row_slots, self.slots - row * self._row_slots)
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
        shard = self._map(number)
        middle = scramble(seed) % len(shard.tokens)
        return Piece(shard, number, max(0, middle - reach), min(len(shard.tokens), middle + reach))

    def _between(self, number: int, start: int, stop: int) -> Iterator[Piece]:
        shard, gap = self._map(number), self._gap
        offsets = shard.offsets.data
        documents = range(len(offsets) - 1)
        first = bisect_right(documents, start, key=lambda document: offsets[document] + gap * document) - 1
        for document in documents[first:]:
            begin = max(offsets[document], start - gap * document)
            end = min(offsets[document + 1], stop - gap * document)
            if begin < end:
                yield Piece(shard, number, begin, end)
            if stop - gap * document <= offsets[document + 1] + gap:
                return
