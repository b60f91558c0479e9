"""Shuffle an epoch's rows in constant memory, by computing the permutation one index at a time.

Blocks of neighbouring rows are permuted, then the rows within each window of blocks. A batch therefore mixes text
from all over the corpus, while the data that one window reads still fits in the page cache.
"""

from ...common.hashing import permute, scramble

BLOCK_ROWS = 64
WINDOW_ROWS = 2_048 * BLOCK_ROWS


def shuffled(index: int, rows: int, seed: int) -> int:
    blocks = -(-rows // BLOCK_ROWS)
    while True:  # the last block may be short, so permute again until the index is that of a real row
        window, offset = divmod(index, WINDOW_ROWS)
        start = window * WINDOW_ROWS
        size = min(WINDOW_ROWS, blocks * BLOCK_ROWS - start)
        block, row = divmod(start + permute(offset, size, scramble(seed + window)), BLOCK_ROWS)
        index = permute(block, blocks, seed) * BLOCK_ROWS + row
        if index < rows:
            return index
