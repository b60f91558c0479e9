"""An endless, numbered stream of masked rows (packed sequences), determined by the data, the objective and a seed."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch

from ...common.hashing import key
from ..manifest import SplitName
from ..settings import DataSettings, PairTask
from ..shards import WORD_STARTS
from ..tokenizer.words import Flags, WordRule
from .batch import Batch
from .masking import NO_LABEL, Masker
from .mixture import Mixture, locate_row
from .packing import Piece, Ring
from .pairs import PAIR_SPECIALS, make_pair, max_pairs
from .shuffle import shuffled

# These are fixed, so that held-out losses are comparable across runs, seeds, training mask rates and masking types.
HELD_OUT_MASK_RATE = 0.15
HELD_OUT_SEED = 0


class Rows:
    def __init__(self, mixture: Mixture, split: SplitName, settings: DataSettings, seed: int) -> None:
        self._vocabulary, self._settings, self._seed = mixture.vocabulary, settings, seed
        gap = 2 if settings.pair_task == "none" else PAIR_SPECIALS
        rings = [Ring(corpus, split, settings.seq_len, gap) for corpus in mixture.corpora]
        fractions = [fraction for fraction, ring in zip(mixture.fractions, rings, strict=True) if ring.rows]
        self._rings = [ring for ring in rings if ring.rows]
        denominator = math.lcm(*(fraction.denominator for fraction in fractions))
        self._weights = [int(fraction * denominator) for fraction in fractions]
        self._masker = Masker(self._vocabulary, settings.masking)
        self._words = (
            None if settings.masking == "token" else WordRule(mixture.first.tokenizer(), self._vocabulary.size)
        )
        # For each corpus, the number of rows of the mixture that cover it once. The smallest defines an epoch.
        self.epoch_rows = [
            int(ring.rows * sum(fractions) / fraction) for ring, fraction in zip(self._rings, fractions, strict=True)
        ]
        self.per_epoch = min(self.epoch_rows, default=0)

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
        keys = np.array([key("mask", self._seed, number) for number in numbers], dtype=np.uint64)
        inputs, targets, labels = self._masker(tokens, word_starts, keys, mask_rate)
        fields = inputs, positions, targets.copy(), labels, lengths, segments, pair_places, pair_labels
        return Batch._make(map(torch.from_numpy, fields))

    def sequences(self, number: int) -> Iterator[tuple[tuple[Piece, ...], int]]:
        """Yield a row's sequences, each as one piece with NO_LABEL or as the two pieces of a pair with its label."""
        corpus, row = locate_row(number, self._weights)
        ring, task, seq_len = self._rings[corpus], self._settings.pair_task, self._settings.seq_len
        epoch, index = divmod(row, ring.rows)
        epoch_seed = key("epoch", self._seed, epoch)
        # Each epoch starts elsewhere on the ring, so documents are cut at different positions.
        for count, piece in enumerate(ring.pieces(shuffled(index, ring.rows, epoch_seed), origin=epoch_seed)):
            pair = task != "none" and make_pair(piece, ring, task, seq_len, key("pair", self._seed, number, count))
            yield ((pair.first, pair.second), pair.label) if pair else ((piece,), NO_LABEL)


def _word_starts(piece: Piece, rule: WordRule) -> Flags:
    if WORD_STARTS in piece.shard.bits:
        return piece.shard.flags(WORD_STARTS, piece.begin, piece.end)
    return rule.starts(piece.tokens)
