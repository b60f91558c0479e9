"""The format of a part: some megabytes of tokenized documents, with the columns that the merge needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from ..shards import map_batch
from ..tokenizer.lost_text import LostText
from .duplicates import Marks

# DIGEST finds duplicates, SPLIT_HASH decides the split, and NGRAMS finds text that is in both splits.
MERGE_COLUMNS = DIGEST, SPLIT_HASH, NGRAMS, CHARACTERS = "digest", "split_hash", "ngrams", "characters"
DIGEST_BYTES = 16


class PartStats(BaseModel):
    """Statistics of a part, stored in its schema's metadata."""

    empty: int  # the number of documents that produced no tokens
    chinese_share: float  # the fraction of characters that are Chinese
    lost_text: LostText

    @staticmethod
    def of(part: pa.RecordBatch) -> "PartStats":
        return PartStats.model_validate_json(part.schema.metadata[b"notes"])


class Part(NamedTuple):
    batch: pa.RecordBatch
    indices: NDArray[np.int64]  # of its documents, counted through all parts
    kept: NDArray[np.bool_]  # false for a duplicate


def open_parts(paths: list[Path], duplicates: Marks) -> Iterator[Part]:
    first = 0
    for batch in map(map_batch, paths):
        indices = np.arange(first, first + len(batch))
        yield Part(batch, indices, ~duplicates.among(indices))
        first += len(batch)


def digests_of(path: Path) -> NDArray[np.uint64]:
    column = map_batch(path)[DIGEST]
    return np.frombuffer(column.buffers()[1] or b"", dtype=np.uint64, count=2 * len(column)).reshape(-1, 2)
