"""Mark the tokens of a document that start a sentence, and those that start a Chinese word."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

import numpy as np
import sentencex

from ..chinese import chinese_extra, is_chinese
from ..tokenizer.text_encoder import Offsets
from ..tokenizer.words import Flags

# Text is split in windows, because the sentence splitter's time is quadratic in the length of a paragraph.
_WINDOW_CHARACTERS = 4_000


def sentence_starts(text: str, offsets: Offsets) -> Flags:
    starts = np.zeros(len(offsets) + 1, dtype=bool)
    starts[[0, *(bisect_right(offsets, offset, key=itemgetter(1)) for offset in _sentence_offsets(text))]] = True
    return starts[:-1]


def _sentence_offsets(text: str) -> Iterator[int]:
    start = 0
    while True:
        window, offset = text[start : start + _WINDOW_CHARACTERS], 0
        # The English rules handle abbreviations, and also Chinese full stops and quotation marks.
        sentences = sentencex.segment("en", window)
        for sentence in sentences[:-1]:
            offset += len(sentence)
            yield start + offset
        if start + len(window) == len(text):
            return
        start += offset or len(window)


def chinese_word_starts(text: str, offsets: Offsets, by_vocabulary: Flags) -> Flags:
    """Flag word starts, using the word segmenter in and right after Chinese text and `by_vocabulary` elsewhere."""
    chinese = is_chinese(text)
    if not chinese.any():
        return by_vocabulary
    chinese[1:] |= chinese[:-1].copy()
    begins_word = np.zeros(len(text), dtype=bool)
    begins_word[[start for _, start, _ in chinese_extra("rjieba").tokenize(text)]] = True
    starts = np.fromiter(map(itemgetter(0), offsets), dtype=np.int64, count=len(offsets)).clip(max=len(text) - 1)
    # A byte-level tokenizer splits one character into several tokens, and only the first can start a word.
    return np.where(chinese[starts], begins_word[starts] & (np.diff(starts, prepend=-1) != 0), by_vocabulary)
