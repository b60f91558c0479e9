"""Choose words to mask so that models with different tokenizers are asked about exactly the same text."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tokenizers import Tokenizer

from ...common.hashing import key
from ..chinese import CHINESE
from ..manifest import Vocabulary
from .cloze import Cloze

PASSAGE_CHARACTERS, MASK_RATE, MAX_WORD_TOKENS = 400, 0.15, 12
_UNSPACED = f"{CHINESE}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
_PUNCTUATION = r"!-/:-@\[-`{-~\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f"
# In a script without spaces any character may start a word, so there a word is what no tokenizer joins to the next.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_PUNCTUATION}{_UNSPACED}]+")
_PASSAGE = re.compile(rf"\S.{{,{PASSAGE_CHARACTERS}}}(?!\S)|\S{{1,{PASSAGE_CHARACTERS}}}", re.DOTALL)

Span = tuple[int, int]


class Reader(NamedTuple):
    """How one model reads text."""

    tokenizer: Tokenizer
    vocabulary: Vocabulary
    positions: int


class Reading(NamedTuple):
    ids: list[int]  # with [CLS] and [SEP]
    words: list[range]  # the tokens of each masked word

    def clozes(self) -> Iterator[Cloze]:
        """Score each word from left to right, which gives its probability whatever its number of pieces.

        A word's earlier pieces are shown only while its later ones are scored, so that they hardly help other words.
        """
        for piece in range(max(map(len, self.words), default=0)):
            hidden = [index for word in self.words for index in (word[piece:] or word)]
            yield Cloze(self.ids, hidden, [word[piece] for word in self.words if piece < len(word)])


class Passage(NamedTuple):
    text: str
    readings: list[Reading]  # one for each reader
    left_out: int  # words that were drawn, but that some reader does not know


def masked_passages(documents: Sequence[str], readers: Sequence[Reader], words: int) -> list[Passage]:
    """Draw passages from all over the documents, until they have that many masked words."""
    texts = sorted({text for document in documents for text in _PASSAGE.findall(document)}, key=key)
    passages: list[Passage] = []
    for text in texts:
        for reader in readers:
            text = reader.vocabulary.cleaning(text)
        for passage in _passages_in(text, readers):
            passages.append(passage)
            if (words := words - len(passage.readings[0].words)) <= 0:
                return passages
    return passages


def _passages_in(text: str, readers: Sequence[Reader]) -> Iterator[Passage]:
    encodings = [reader.tokenizer.encode(text, add_special_tokens=False) for reader in readers]
    if any(len(found) + 2 > reader.positions for found, reader in zip(encodings, readers, strict=True)):
        middle = max(text.find(" ", len(text) // 2), len(text) // 2)
        for half in (text[:middle], text[middle:]) if middle else ():
            yield from _passages_in(half.strip(), readers)
        return
    offsets = [[_trimmed(text, span) for span in found.offsets] for found in encodings]
    chosen, left_out = [], 0
    for span in _common_words(text, offsets):
        if key(text, span[0]) >= MASK_RATE * 2**64:
            continue
        tokens = [_tokens_of(span, spans) for spans in offsets]
        # The unknown token is easy to predict, and says nothing about the word.
        known = (
            0 < len(own) <= MAX_WORD_TOKENS and reader.vocabulary.unknown not in found.ids[own.start : own.stop]
            for own, found, reader in zip(tokens, encodings, readers, strict=True)
        )
        if all(known):
            chosen.append([range(own.start + 1, own.stop + 1) for own in tokens])
        else:
            left_out += 1
    sequences = ([one.cls, *found.ids, one.sep] for found, (_, one, _) in zip(encodings, readers, strict=True))
    yield Passage(text, [Reading(ids, [word[at] for word in chosen]) for at, ids in enumerate(sequences)], left_out)


def _common_words(text: str, offsets: list[list[Span]]) -> Iterator[Span]:
    """Yield the shortest spans that hold a word, and whose edges no token crosses."""
    inside_a_token = {at for spans in offsets for start, end in spans for at in range(start + 1, end)}
    edges = sorted({edge for word in _WORD.finditer(text) for edge in word.span()} - inside_a_token)
    return (span for span in pairwise(edges) if _WORD.search(text, *span))


def _trimmed(text: str, span: Span) -> Span:
    """Leave a leading space out of a token's span. A token that is only a space gets an empty one, at its end."""
    return span[1] - len(text[span[0] : span[1]].lstrip()), span[1]


def _tokens_of(word: Span, spans: list[Span]) -> range:
    return range(bisect_right(spans, word[0], key=lambda span: span[1]), bisect_left(spans, (word[1], 0)))
