"""An endless, numbered stream of masked rows (packed sequences), determined by the data, the objective and a seed."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Self

import numpy as np
import torch

from ...common.hashing import key
from ..manifest import SplitName
from ..settings import DataSettings, PairTask
from ..tokenizer.words import Flags, WordRule
from .batch import Batch
from .masking import NO_LABEL, Masker
from .mixture import Mixture
from .order import Leg, Order
from .packing import Piece, Ring
from .pairs import make_pair, max_pairs

# These are fixed, so that held-out losses are comparable across runs, seeds, training mask rates and masking types.
HELD_OUT_MASK_RATE = 0.15
HELD_OUT_SEED = 0
MAX_OPEN_SHARDS = 256


class Rows:
    def __init__(
        self, mixture: Mixture, split: SplitName, settings: DataSettings, seed: int, legs: Sequence[Leg] = ()
    ) -> None:
        """`legs` orders the training rows. Without them, the rows of any length start at the first epoch."""
        self._vocabulary, self._settings, self._seed = mixture.vocabulary, settings, seed
        gap, splits = settings.special_tokens, [corpus.manifest.splits[split] for corpus in mixture.corpora]
        used = [index for index, shards in enumerate(splits) if shards]
        self._reader = lru_cache(MAX_OPEN_SHARDS)(lambda at, number: mixture.corpora[at].reader(splits[at][number]))
        self._rings = [Ring(splits[index], gap, partial(self._reader, index)) for index in used]
        slots = [ring.slots for ring in self._rings]
        fractions = [mixture.fractions[index] for index in used]
        self._order = Order.of(mixture, gap, legs) if legs else Order(slots, fractions, gap, [Leg(settings.seq_len)])
        self._masker = Masker(self._vocabulary, settings.masking)
        self._words = (
            None if settings.masking == "token" else WordRule(mixture.first.tokenizer(), self._vocabulary.size)
        )
        # The number of rows of the mixture after which the first of its corpora has been read once.
        own_rows = (-(-size // (settings.seq_len - gap)) for size in slots)
        self.per_epoch = min((int(n * sum(fractions) / f) for n, f in zip(own_rows, fractions, strict=True)), default=0)

    @classmethod
    def held_out(cls, mixture: Mixture, seq_len: int, pair_task: PairTask = "none") -> Self:
        return cls(mixture, "held_out", DataSettings(seq_len=seq_len, pair_task=pair_task), HELD_OUT_SEED)

    def batch(self, numbers: Sequence[int], mask_rate: float = HELD_OUT_MASK_RATE) -> Batch:
        ids, seq_len = self._vocabulary, self._settings.seq_len
        tokens = np.full((len(numbers), seq_len), ids.pad, dtype=np.int64)
        positions, segments, word_starts = np.zeros_like(tokens), np.zeros_like(tokens), np.ones_like(tokens, bool)
        pair_slots = 0 if self._settings.pair_task == "none" else max_pairs(seq_len)
        pair_places = np.zeros((len(numbers), pair_slots), dtype=np.int64)
        pair_labels, lengths = np.full_like(pair_places, NO_LABEL), np.zeros(len(numbers), dtype=np.int64)
        all_positions = np.arange(seq_len)
        for row, number in enumerate(numbers):
            cursor = pairs = 0
            for pieces, label in self.sequences(number):
                start, cursor = cursor, cursor + 1
                tokens[row, start] = ids.cls
                for piece in pieces:
                    stop = cursor + piece.length
                    tokens[row, cursor:stop], tokens[row, stop] = piece.tokens, ids.sep
                    if self._words:
                        word_starts[row, cursor + 1 : stop] = _word_starts(piece, self._words)[1:]
                    cursor = stop + 1
                positions[row, start:cursor] = all_positions[: cursor - start]
                if label != NO_LABEL:
                    segments[row, cursor - 1 - pieces[1].length : cursor] = 1
                    pair_places[row, pairs], pair_labels[row, pairs] = start, label
                    pairs += 1
            lengths[row] = cursor
        self._reader.cache_clear()
        keys = np.array([key("mask", self._seed, number) for number in numbers], dtype=np.uint64)
        inputs, targets, labels = self._masker(tokens, word_starts, keys, mask_rate)
        fields = inputs, positions, targets.copy(), labels, lengths, segments, pair_places, pair_labels
        return Batch._make(map(torch.from_numpy, fields))

    def sequences(self, number: int) -> Iterator[tuple[tuple[Piece, ...], int]]:
        """Yield a row's sequences, each as one piece with NO_LABEL or as the two pieces of a pair with its label."""
        task, seq_len = self._settings.pair_task, self._settings.seq_len
        corpus, spans = self._order.locate(number, seq_len, self._seed)
        ring = self._rings[corpus]
        for count, piece in enumerate(chain.from_iterable(map(ring.pieces, spans))):
            pair = task != "none" and make_pair(piece, ring, task, seq_len, key("pair", self._seed, number, count))
            yield ((pair.first, pair.second), pair.label) if pair else ((piece,), NO_LABEL)


def _word_starts(piece: Piece, rule: WordRule) -> Flags:
    if marked := piece.shard.layout.word_starts:
        return piece.shard.flags(marked, piece.begin, piece.end)
    return rule.starts(piece.tokens)
