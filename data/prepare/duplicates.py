"""Find exact duplicates among the documents, in bounded memory."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BUCKET_DOCUMENTS = 2**21


def mark_duplicates(digests: Iterable[NDArray[np.uint64]], documents: int, scratch: Path) -> Path:
    """Read batches of 128-bit digests [documents, 2]. Return a file with one byte per document, 1 for a duplicate.

    The digests are spilled to bucket files: equal ones land in the same bucket, and each is small enough to sort.
    """
    buckets = [scratch / f"bucket-{index}" for index in range(-(-documents // BUCKET_DOCUMENTS))]
    pending: list[NDArray[np.uint64]] = []
    seen = spilled = 0
    for batch in digests:
        pending.append(np.column_stack((batch, np.arange(seen, seen + len(batch), dtype=np.uint64))))
        seen += len(batch)
        if seen - spilled >= BUCKET_DOCUMENTS or spilled < seen == documents:
            _spill(np.concatenate(pending), buckets)
            pending, spilled = [], seen

    marks = scratch / "duplicates"
    with marks.open("wb") as file:
        file.truncate(documents)
    for bucket in buckets:
        entries = np.fromfile(bucket, dtype=np.uint64).reshape(-1, 3)
        entries = entries[np.lexsort((entries[:, 1], entries[:, 0]))]  # stable, so the first copy stays first
        repeats = (entries[1:, :2] == entries[:-1, :2]).all(axis=1)
        mapped = np.memmap(marks, dtype=bool, mode="r+")
        mapped[entries[1:, 2][repeats]] = True
        mapped.flush()
    return marks


def _spill(entries: NDArray[np.uint64], buckets: list[Path]) -> None:
    bucket_ids = entries[:, 0] % np.uint64(len(buckets))
    order = np.argsort(bucket_ids, kind="stable")
    cuts = np.searchsorted(bucket_ids[order], np.arange(1, len(buckets), dtype=np.uint64))
    for bucket, bucket_entries in zip(buckets, np.split(entries[order], cuts), strict=True):
        with bucket.open("ab") as file:
            file.write(bucket_entries.tobytes())
