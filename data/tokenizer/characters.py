"""Count the characters of a text."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_BLOCK_CHARACTERS = 2**18


def character_counts(texts: Iterable[str]) -> NDArray[np.int64]:
    """Return the number of uses of each code point."""
    counts, joined = np.zeros(0x110000, dtype=np.int64), "".join(texts)
    for start in range(0, len(joined), _BLOCK_CHARACTERS):
        block = joined[start : start + _BLOCK_CHARACTERS].encode("utf-32-le")
        found = np.bincount(np.frombuffer(block, dtype=np.uint32))
        counts[: len(found)] += found
    return counts
