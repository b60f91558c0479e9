"""Choose the tokens to predict, and corrupt them: 80% as [MASK], 10% as a random token, 10% unchanged."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.hashing import uniform
from ..manifest import Vocabulary
from ..settings import Masking
from ..tokenizer.words import Flags

NO_LABEL = -100
# As in SpanBERT, a span ends after each word with this probability, and has at most this many words.
SPAN_END_PROBABILITY, MAX_SPAN_WORDS = 0.2, 10

Ids = NDArray[np.int64]
Keys = NDArray[np.uint64]


def slot_count(mask_rate: float, seq_len: int) -> int:
    """Return the maximum number of tokens to predict in one row."""
    return math.ceil(mask_rate * (seq_len - 2))


class Masker:
    def __init__(self, vocabulary: Vocabulary, masking: Masking) -> None:
        self._mask_id, self._masking = vocabulary.mask, masking
        self._boundaries = [vocabulary.cls, vocabulary.sep]
        self._is_ordinary = np.ones(vocabulary.size, dtype=bool)
        self._is_ordinary[vocabulary.special] = False
        self._replacements = np.flatnonzero(self._is_ordinary)

    def __call__(self, tokens: Ids, word_starts: Flags, keys: Keys, mask_rate: float) -> tuple[Ids, Ids, Ids]:
        """Return inputs [rows, seq_len], target indices and labels [rows, slots]. `keys` holds each row's seed."""
        seq_len = tokens.shape[1]
        slots = slot_count(mask_rate, seq_len)
        eligible = self._is_ordinary[tokens]
        # Stochastic rounding keeps the mask rate exact on average, even in short rows.
        wanted = np.floor(mask_rate * eligible.sum(axis=1, keepdims=True) + uniform(keys, "count", 1)).astype(np.int64)
        if self._masking == "token":
            draws = np.where(eligible, uniform(keys, "choice", seq_len), 1.0)
            targets = np.argsort(draws, axis=1, kind="stable")[:, :slots]
            used, corruption = np.arange(slots) < wanted, uniform(keys, "fate", slots)
        else:
            chosen, unit = self._choose_units(tokens, word_starts, eligible, wanted, keys)
            targets = np.argsort(~chosen, axis=1, kind="stable")[:, :slots]
            # A whole word or span gets one corruption type, or an unchanged piece would give the others away.
            used, corruption = _at(chosen, targets), _at(uniform(keys, "fate", seq_len), _at(unit, targets))
        original = _at(tokens, targets)

        picks = (uniform(keys, "replacement", slots) * len(self._replacements)).astype(np.int64)
        corrupted = np.where(corruption < 0.8, self._mask_id, self._replacements[picks])
        inputs = tokens.copy()
        np.put_along_axis(inputs, targets, np.where(used & (corruption < 0.9), corrupted, original), axis=1)
        return inputs, targets, np.where(used, original, NO_LABEL)

    def _choose_units(self, tokens: Ids, starts: Flags, eligible: Flags, wanted: Ids, keys: Keys) -> tuple[Flags, Ids]:
        """Choose whole words or spans. Return flags for their tokens, and the index where each token's unit starts."""
        chosen, spans = np.zeros_like(eligible), np.zeros_like(tokens)
        if self._masking == "span":
            breaks = starts & (uniform(keys, "span", tokens.shape[1]) < SPAN_END_PROBABILITY)
            breaks[:, 1:] |= np.isin(tokens[:, :-1], self._boundaries)
            nth_word = starts.cumsum(axis=1)
            spans = _start_indices(starts & ((nth_word - _at(nth_word, _start_indices(breaks))) % MAX_SPAN_WORDS == 0))
            chosen = _select_units(spans, eligible, wanted, uniform(keys, "span choice", tokens.shape[1]))
        # Single words fill the part of the masking budget that spans leave unused.
        words, budget = _start_indices(starts), wanted - chosen.sum(axis=1, keepdims=True)
        more = _select_units(words, eligible & ~chosen, budget, uniform(keys, "choice", tokens.shape[1]))
        return chosen | more, np.where(chosen, spans, words)


def _at(values: NDArray[Any], indices: Ids) -> NDArray[Any]:
    return np.take_along_axis(values, indices, axis=1)


def _start_indices(starts: Flags) -> Ids:
    return np.maximum.accumulate(starts * np.arange(starts.shape[1]), axis=1)


def _select_units(unit: Ids, free: Flags, budget: Ids, draws: NDArray[np.float64]) -> Flags:
    """Select whole units in the order of their random draws, skipping those that no longer fit in `budget` tokens."""
    rows, seq_len = unit.shape
    sizes = np.bincount((unit + seq_len * np.arange(rows)[:, None])[free], minlength=unit.size).reshape(unit.shape)
    order = np.argsort(draws, axis=1)
    sizes, taken = _at(sizes, order), np.zeros_like(free)
    while (waiting := (sizes > 0) & (sizes <= budget) & ~taken).any():
        fitting = waiting & ((sizes * waiting).cumsum(axis=1) <= budget)
        taken |= fitting
        budget = budget - (sizes * fitting).sum(axis=1, keepdims=True)
    by_index = np.zeros_like(free)
    np.put_along_axis(by_index, order, taken, axis=1)
    return np.take_along_axis(by_index, unit, axis=1) & free
