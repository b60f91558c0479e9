"""Stateless random numbers, computed by hashing keys. There is no rng state to save, and every NumPy version agrees."""

import hashlib
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
_FEISTEL_ROUNDS = 4

Bits = TypeVar("Bits", int, NDArray[Any])


def scramble(x: Bits) -> Bits:
    """Hash 64-bit integers with the SplitMix64 output function."""
    x = (x + 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)  # type: ignore[no-any-return]


def key(*parts: int | str) -> int:
    """Hash the parts into one 64-bit integer."""
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest())


def uniform(keys: NDArray[np.uint64], purpose: str, count: int) -> NDArray[np.float64]:
    """Draw `count` numbers in [0, 1) for each key. `purpose` seeds the stream, so renaming one changes the data."""
    starts: NDArray[Any] = scramble(keys ^ np.uint64(key(purpose)))
    bits: NDArray[np.uint64] = scramble(starts[:, None] + np.arange(count, dtype=np.uint64))
    return (bits >> 11).astype(np.float64) / 2**53


_cached_scramble = lru_cache(2**15)(scramble)  # the inputs have half the bits of an index, so they repeat often


def permute(index: int, size: int, seed: int) -> int:
    """Map `index` through a seeded permutation of range(size): a Feistel network, reapplied until it lands in range."""
    half = ((size - 1).bit_length() + 1) // 2
    low = (1 << half) - 1
    while True:
        left, right = index >> half, index & low
        for round_number in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (_cached_scramble(seed + (round_number << 48) + right) & low)
        index = (left << half) | right
        if index < size:
            return index
