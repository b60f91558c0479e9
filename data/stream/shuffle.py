"""The order of an epoch's rows, computed for one row at a time in constant memory.

Blocks of neighbouring rows are permuted, then the rows within each window of blocks. So a batch mixes
text from all over the corpus, while the reads of one window stay in a set that the page cache holds.
"""

from ...common.hashing import permute, scramble

BLOCK_ROWS = 64
WINDOW_ROWS = 2_048 * BLOCK_ROWS


def shuffled(index: int, rows: int, seed: int) -> int:
    blocks = -(-rows // BLOCK_ROWS)
    while True:  # the last block is short: walk on past the rows it lacks
        window, place = divmod(index, WINDOW_ROWS)
        start = window * WINDOW_ROWS
        size = min(WINDOW_ROWS, blocks * BLOCK_ROWS - start)
        block, row = divmod(start + permute(place, size, scramble(seed + window)), BLOCK_ROWS)
        index = permute(block, blocks, seed) * BLOCK_ROWS + row
        if index < rows:
            return index
