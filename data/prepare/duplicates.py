"""Find exact duplicates among the documents, in linear time and with one bit of memory for each document."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SORTED_DOCUMENTS = 2**20  # the most that are in memory at once
_BUCKETS = 256  # one for each value of a byte
_DIGEST_BYTES = 16

Entries = NDArray[np.uint64]  # [documents, 3]: the two halves of a digest, and the document's index


class Marks:
    """A set of document indices."""

    def __init__(self, documents: int) -> None:
        self._bits = np.zeros(documents // 8 + 1, dtype=np.uint8)

    def add(self, indices: NDArray[np.int64]) -> None:
        np.bitwise_or.at(self._bits, indices >> 3, (128 >> (indices & 7)).astype(np.uint8))

    def among(self, indices: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(self._bits[indices >> 3] & (128 >> (indices & 7)), dtype=bool)


def mark_duplicates(digests: Iterable[NDArray[np.uint64]], documents: int, scratch: Path) -> Marks:
    """Read batches of 128-bit digests [documents, 2], and mark every copy but the first."""
    marks = Marks(documents)
    for repeats in _repeats(_numbered(digests), documents, 0, scratch):
        marks.add(repeats.astype(np.int64))
    return marks


def _numbered(digests: Iterable[NDArray[np.uint64]]) -> Iterator[Entries]:
    seen = 0
    for batch in digests:
        yield np.column_stack((batch, np.arange(seen, seen + len(batch), dtype=np.uint64)))
        seen += len(batch)


def _repeats(batches: Iterable[Entries], count: int, depth: int, scratch: Path) -> Iterator[NDArray[np.uint64]]:
    """The entries agree in their first `depth` bytes. If there are too many to sort, split them by the next byte."""
    if depth == _DIGEST_BYTES:
        yield from (batch[0 if number else 1 :, 2] for number, batch in enumerate(batches))
    elif count <= SORTED_DOCUMENTS:
        yield _repeats_in(np.concatenate([np.zeros((0, 3), dtype=np.uint64), *batches]))
    else:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            buckets = [Path(folder, str(byte)) for byte in range(_BUCKETS)]
            sizes = _spill(batches, depth, buckets)
            for byte in np.flatnonzero(sizes):
                yield from _repeats(_read(buckets[byte]), int(sizes[byte]), depth + 1, scratch)
                buckets[byte].unlink()


def _repeats_in(entries: Entries) -> NDArray[np.uint64]:
    """A quick sort by half of the digest leaves few entries for the slow sort by all columns."""
    order = np.argsort(entries[:, 0])
    tied = np.flatnonzero(np.diff(entries[order, 0]) == 0)
    suspects = np.zeros(len(entries), dtype=bool)
    suspects[tied] = suspects[tied + 1] = True
    entries = entries[order[suspects]]
    entries = entries[np.lexsort(entries.T[::-1])]
    return np.asarray(entries[1:, 2][(entries[1:, :2] == entries[:-1, :2]).all(axis=1)])


def _spill(batches: Iterable[Entries], depth: int, buckets: list[Path]) -> NDArray[np.int64]:
    sizes = np.zeros(_BUCKETS, dtype=np.int64)
    with ExitStack() as stack:
        files = [stack.enter_context(bucket.open("wb", buffering=2**16)) for bucket in buckets]
        for entries in batches:
            byte = entries.view(np.uint8)[:, depth]
            counts = np.bincount(byte, minlength=_BUCKETS)
            pieces = np.split(entries[np.argsort(byte, kind="stable")], np.cumsum(counts)[:-1])
            for file, piece in zip(files, pieces, strict=True):
                file.write(piece.tobytes())
            sizes += counts
    return sizes


def _read(bucket: Path) -> Iterator[Entries]:
    with bucket.open("rb") as file:
        while len(entries := np.fromfile(file, dtype=np.uint64, count=3 * SORTED_DOCUMENTS)):
            yield entries.reshape(-1, 3)
