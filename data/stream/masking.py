"""Choose the tokens to predict, and hide them: 80% as [MASK], 10% as a random token, 10% unchanged."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.hashing import uniform
from ..manifest import Vocabulary
from ..settings import Masking
from ..tokenizer.words import Flags

NO_LABEL = -100
# As in SpanBERT: a span ends after each word with this chance, and after so many at the latest.
SPAN_END_CHANCE, LONGEST_SPAN = 0.2, 10

Ids = NDArray[np.int64]
Keys = NDArray[np.uint64]


def slot_count(mask_rate: float, seq_len: int) -> int:
    """The most targets that a row can have."""
    return math.ceil(mask_rate * (seq_len - 2))


class Masker:
    def __init__(self, vocabulary: Vocabulary, masking: Masking) -> None:
        self._mask_id, self._masking = vocabulary.mask, masking
        self._boundaries = [vocabulary.cls, vocabulary.sep]
        self._is_ordinary = np.ones(vocabulary.size, dtype=bool)
        self._is_ordinary[vocabulary.special] = False
        self._replacements = np.flatnonzero(self._is_ordinary)

    def __call__(self, tokens: Ids, word_starts: Flags, keys: Keys, rate: float) -> tuple[Ids, Ids, Ids]:
        """Inputs [rows, seq_len], and target places and labels [rows, slots]; a row depends on its key alone."""
        seq_len = tokens.shape[1]
        slots = slot_count(rate, seq_len)
        eligible = self._is_ordinary[tokens]
        # Rounding at random keeps the rate exact on average, in short rows too.
        wanted = np.floor(rate * eligible.sum(axis=1, keepdims=True) + uniform(keys, "count", 1)).astype(np.int64)
        if self._masking == "token":
            lots = np.where(eligible, uniform(keys, "choice", seq_len), 1.0)
            targets = np.argsort(lots, axis=1, kind="stable")[:, :slots]
            used, fate = np.arange(slots) < wanted, uniform(keys, "fate", slots)
        else:
            chosen, unit = self._choose_units(tokens, word_starts, eligible, wanted, keys)
            targets = np.argsort(~chosen, axis=1, kind="stable")[:, :slots]
            # One fate for a whole word or span, or a piece that stayed would give the others away.
            used, fate = _at(chosen, targets), _at(uniform(keys, "fate", seq_len), _at(unit, targets))
        original = _at(tokens, targets)

        picks = (uniform(keys, "replacement", slots) * len(self._replacements)).astype(np.int64)
        hidden = np.where(fate < 0.8, self._mask_id, self._replacements[picks])
        inputs = tokens.copy()
        np.put_along_axis(inputs, targets, np.where(used & (fate < 0.9), hidden, original), axis=1)
        return inputs, targets, np.where(used, original, NO_LABEL)

    def _choose_units(self, tokens: Ids, starts: Flags, eligible: Flags, wanted: Ids, keys: Keys) -> tuple[Flags, Ids]:
        """The chosen tokens, and for each token the first place of its word or span."""
        chosen, spans = np.zeros_like(eligible), np.zeros_like(tokens)
        if self._masking == "span":
            breaks = starts & (uniform(keys, "span", tokens.shape[1]) < SPAN_END_CHANCE)
            breaks[:, 1:] |= np.isin(tokens[:, :-1], self._boundaries)
            number = starts.cumsum(axis=1)
            spans = _first_places(starts & ((number - _at(number, _first_places(breaks))) % LONGEST_SPAN == 0))
            chosen = _take(spans, eligible, wanted, uniform(keys, "span choice", tokens.shape[1]))
        # Single words fill what spans leave of the rate.
        words, room = _first_places(starts), wanted - chosen.sum(axis=1, keepdims=True)
        more = _take(words, eligible & ~chosen, room, uniform(keys, "choice", tokens.shape[1]))
        return chosen | more, np.where(chosen, spans, words)


def _at(values: NDArray[Any], places: Ids) -> NDArray[Any]:
    return np.take_along_axis(values, places, axis=1)


def _first_places(starts: Flags) -> Ids:
    return np.maximum.accumulate(starts * np.arange(starts.shape[1]), axis=1)


def _take(unit: Ids, free: Flags, room: Ids, lots: NDArray[np.float64]) -> Flags:
    """Whole units in the order of their lots, passing over those that no longer fit in `room` tokens."""
    rows, seq_len = unit.shape
    sizes = np.bincount((unit + seq_len * np.arange(rows)[:, None])[free], minlength=unit.size).reshape(unit.shape)
    order = np.argsort(lots, axis=1)
    sizes, taken = _at(sizes, order), np.zeros_like(free)
    while (waiting := (sizes > 0) & (sizes <= room) & ~taken).any():
        fitting = waiting & ((sizes * waiting).cumsum(axis=1) <= room)
        taken |= fitting
        room = room - (sizes * fitting).sum(axis=1, keepdims=True)
    by_place = np.zeros_like(free)
    np.put_along_axis(by_place, order, taken, axis=1)
    return np.take_along_axis(by_place, unit, axis=1) & free
