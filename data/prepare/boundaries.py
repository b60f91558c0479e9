"""Mark the tokens of a document that start a sentence, and those that start a Chinese word."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

import numpy as np
import sentencex

from ..chinese import chinese_extra, is_chinese
from ..tokenizer.words import Flags

Offsets = list[tuple[int, int]]  # of each token, in characters

# The splitter's time grows with the square of a paragraph's length.
_WINDOW_CHARACTERS = 4_000


def sentence_starts(text: str, offsets: Offsets) -> Flags:
    starts = np.zeros(len(offsets) + 1, dtype=bool)
    starts[[0, *(bisect_right(offsets, place, key=itemgetter(1)) for place in _sentence_places(text))]] = True
    return starts[:-1]


def _sentence_places(text: str) -> Iterator[int]:
    start = 0
    while True:
        window, place = text[start : start + _WINDOW_CHARACTERS], 0
        # Its English rules know abbreviations, and Chinese full stops and quotation marks too.
        sentences = sentencex.segment("en", window)
        for sentence in sentences[:-1]:
            place += len(sentence)
            yield start + place
        if start + len(window) == len(text):
            return
        start += place or len(window)


def chinese_word_starts(text: str, offsets: Offsets, by_vocabulary: Flags) -> Flags:
    """The segmenter decides in and right after Chinese characters, and the vocabulary elsewhere."""
    chinese = is_chinese(text)
    if not chinese.any():
        return by_vocabulary
    chinese[1:] |= chinese[:-1].copy()
    begins_word = np.zeros(len(text), dtype=bool)
    begins_word[[start for _, start, _ in chinese_extra("rjieba").tokenize(text)]] = True
    places = np.fromiter(map(itemgetter(0), offsets), dtype=np.int64, count=len(offsets)).clip(max=len(text) - 1)
    # A byte-level tokenizer gives several tokens to one character.
    return np.where(chinese[places], begins_word[places] & (np.diff(places, prepend=-1) != 0), by_vocabulary)
