"""Encode documents as token ids, with a cache of words for speed, and count the text that is lost on the way."""

import json
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable
from functools import cache

import numpy as np
from tokenizers import Tokenizer

from .bpe import as_byte_characters
from .characters import character_counts
from .lost_text import EXAMPLE_CHARACTERS, LostText
from .splitting import word_splitter

Offsets = list[tuple[int, int]]  # the start and end of each token, in characters

_MAX_CACHED_WORDS, _MAX_WORD_LENGTH = 500_000, 40  # a full cache takes about 90 MB


class TextEncoder:
    """Takes the JSON of a `document_backend`. Ids are returned as the bytes of an array."""

    def __init__(self, tokenizer_json: str, unknown_id: int | None) -> None:
        self.tokenizer: Tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.encode_special_tokens = True  # the JSON does not hold this
        self.typecode = "H" if max(self.tokenizer.get_vocab().values()) < 2**16 else "I"
        self._unknown_id = unknown_id
        self._unknown_bytes = None if unknown_id is None else array(self.typecode, [unknown_id]).tobytes()
        self._unknown: Counter[str] = Counter()  # the strings that became the unknown token
        self._split, self._is_plain = word_splitter(json.loads(tokenizer_json))
        self._model, self._cache = self.tokenizer.model, _WordCache(self)
        self._is_dropped = cache(self._probe_dropping)

    def ids(self, text: str) -> bytes:
        self._cache.make_room()
        words = self._split(text)
        ids = b"".join(map(self._cache.__getitem__, words))
        if self._unknown_bytes and self._unknown_bytes in ids:
            for word in filter(self._cache.unknown_in.__contains__, words):
                self._unknown.update(self._cache.unknown_in[word])
        return ids

    def ids_and_offsets(self, text: str) -> tuple[bytes, Offsets]:
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        ids, offsets = encoding.ids, encoding.offsets
        self._unknown.update(self._unknown_strings(text, ids, offsets))
        return array(self.typecode, ids).tobytes(), offsets

    def encode_word(self, word: str) -> tuple[bytes, list[str]]:
        """Return the ids, and the strings that became the unknown token."""
        if self._is_plain(word):  # the steps before the model take half of the time
            pieces = self._model.tokenize(as_byte_characters(word))
            return array(self.typecode, [piece.id for piece in pieces]).tobytes(), []
        ids = self.tokenizer.encode_batch_fast([word], add_special_tokens=False)[0].ids
        packed = array(self.typecode, ids).tobytes()
        if not (self._unknown_bytes and self._unknown_bytes in packed and self._unknown_id in ids):
            return packed, []
        return packed, self._unknown_strings(word, ids, self.tokenizer.encode(word, add_special_tokens=False).offsets)

    def lost_text(self, texts: Iterable[str]) -> LostText:
        """Count what was lost of `texts`, which must be all that was encoded since the last call."""
        counts = character_counts(texts)
        visible = {chr(code): int(counts[code]) for code in np.flatnonzero(counts) if not chr(code).isspace()}
        lost = Counter({character: count for character, count in visible.items() if self._is_dropped(character)})
        counted = {*lost, *filter(str.isspace, map(chr, np.flatnonzero(counts)))}
        for string, uses in self._unknown.items():
            size = len(string) if counted.isdisjoint(string) else sum(one not in counted for one in string)
            lost[string.strip()[:EXAMPLE_CHARACTERS]] += uses * size
        self._unknown.clear()
        return LostText.of(sum(visible.values()), lost.total(), +lost)

    def measure(self, texts: list[str]) -> LostText:
        for text in texts:
            self.ids(text)
        return self.lost_text(texts)

    def _unknown_strings(self, text: str, ids: list[int], offsets: Offsets) -> list[str]:
        if self._unknown_id not in ids:
            return []
        spans = {span: None for token, span in zip(ids, offsets, strict=True) if token == self._unknown_id}
        return [text[start:end] for start, end in spans]

    def _probe_dropping(self, character: str) -> bool:
        """A stripped accent is not counted, as such a tokenizer was made to ignore accents."""
        probes = self.tokenizer.encode_batch_fast([f"a{character}a", "aa", "a a"], add_special_tokens=False)
        with_it, *without = (probe.ids for probe in probes)
        return with_it in without and self._unknown_id not in with_it and unicodedata.category(character)[0] != "M"


class _WordCache(dict[str, bytes]):
    """Most words in a text are repeats, and looking one up is many times faster than tokenizing it."""

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder
        self.unknown_in: dict[str, list[str]] = {}
        self._too_long: list[str] = []  # those entries of `unknown_in` that are kept for one document only

    def make_room(self) -> None:
        while self._too_long:
            self.unknown_in.pop(self._too_long.pop(), None)
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
            self.unknown_in.clear()

    def __missing__(self, word: str) -> bytes:
        ids, unknown = self._encoder.encode_word(word)
        if unknown:
            self.unknown_in[word] = unknown
        if len(word) <= _MAX_WORD_LENGTH:
            self[word] = ids
        elif unknown:
            self._too_long.append(word)
        return ids
