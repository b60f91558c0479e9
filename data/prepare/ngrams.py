"""Fingerprint a document's text in ways that depend on neither its layout nor the tokenizer."""

import hashlib
import re
import string

import numpy as np
import pyarrow as pa

from ...common.hashing import scramble

NGRAM_BYTES = 32  # about seven English words, or eleven Chinese characters
ONE_IN = 16

_IGNORED = (string.whitespace + string.punctuation).encode()
_IGNORED_BEYOND_ASCII = re.compile("[\xa0«»\u2000-\u206f\u3000-\u3004\u3008-\u3020\uff01-\uff0f\uff1a-\uff1f]")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_BYTES = 2**16


def folded(text: str) -> bytes:
    """Drop letter case, white space and the usual punctuation."""
    text = text.lower() if text.isascii() else _IGNORED_BEYOND_ASCII.sub("", text.lower())
    return text.encode().translate(None, _IGNORED).ljust(NGRAM_BYTES)


def split_hashes(texts: list[bytes]) -> pa.Array:
    return pa.array(np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8"))


def sampled_ngrams(texts: list[bytes]) -> pa.ListArray:
    """Hash the first and the last n-gram of each folded text, and a sample of those between.

    An n-gram's own first bytes decide whether it is in the sample, so it is sampled in every text or in none.
    """
    joined, edges = b"".join(texts), np.cumsum([0, *map(len, texts)])
    words = np.ndarray(len(joined), "<u8", joined + bytes(8), strides=(1,))  # the 8 bytes from each position
    chosen = np.empty(len(joined), dtype=bool)
    for start in range(0, len(joined), _BLOCK_BYTES):
        block = slice(start, start + _BLOCK_BYTES)
        chosen[block] = words[block] * _MULTIPLIER < 2**64 // ONE_IN
    chosen[edges[:-1]] = chosen[edges[1:] - NGRAM_BYTES] = True
    starts = np.flatnonzero(chosen)
    starts = starts[starts + NGRAM_BYTES <= np.repeat(edges[1:], np.diff(np.searchsorted(starts, edges)))]
    hashes = np.zeros(len(starts), dtype=np.uint64)
    for offset in range(0, NGRAM_BYTES, 8):
        hashes = scramble(hashes ^ words[starts + offset])
    return pa.ListArray.from_arrays(np.searchsorted(starts, edges).astype(np.int32), hashes)
