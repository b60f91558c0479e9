"""Randomness as a pure function of its keys: nothing to save, and the same under every NumPy."""

import hashlib
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
_FEISTEL_ROUNDS = 4

Bits = TypeVar("Bits", int, NDArray[Any])


def scramble(x: Bits) -> Bits:
    """The SplitMix64 output function."""
    x = (x + 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)  # type: ignore[no-any-return]


def key(*parts: int | str) -> int:
    """64 bits that depend on every part."""
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest())


def uniform(keys: NDArray[np.uint64], purpose: str, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1) for each key."""
    starts: NDArray[Any] = scramble(keys ^ np.uint64(key(purpose)))
    bits: NDArray[np.uint64] = scramble(starts[:, None] + np.arange(count, dtype=np.uint64))
    return (bits >> 11).astype(np.float64) / 2**53


_round = lru_cache(2**15)(scramble)  # its inputs have half the bits of an index, so they recur


def permute(index: int, size: int, secret: int) -> int:
    """Where `index` goes in a permutation of range(size): a Feistel network, repeated until in range."""
    half = ((size - 1).bit_length() + 1) // 2
    low = (1 << half) - 1
    while True:
        left, right = index >> half, index & low
        for turn in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (_round(secret + (turn << 48) + right) & low)
        index = (left << half) | right
        if index < size:
            return index
