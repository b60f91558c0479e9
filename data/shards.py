"""Write shards. A shard is an Arrow IPC stream of one record batch, with one row per document."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..common.files import checksum
from .manifest import TOKENS, Shard
from .page_checksums import write_checksums


class ShardWriter:
    """Writes one split. Shard boundaries depend only on the documents, not on how they are batched into `add`."""

    def __init__(self, folder: Path, split: str, shard_tokens: int) -> None:
        self._folder, self._split, self._shard_tokens = folder, split, shard_tokens
        self._shards: list[Shard] = []
        self._pending: list[pa.RecordBatch] = []
        self._tokens = 0

    def add(self, documents: pa.RecordBatch) -> None:
        while documents.num_rows:
            totals = self._tokens + np.cumsum(lengths(documents))
            count = min(int(np.searchsorted(totals, self._shard_tokens)) + 1, len(totals))
            self._pending.append(documents[:count])
            self._tokens, documents = int(totals[count - 1]), documents[count:]
            if self._tokens >= self._shard_tokens:
                self._flush()

    def finish(self) -> list[Shard]:
        if self._pending:
            self._flush()
        return self._shards

    def _flush(self) -> None:
        batch = pa.concat_batches(self._pending)
        path = self._folder / f"{self._split}-{len(self._shards):05d}.arrow"
        write_batch(path, batch)
        size, digest = path.stat().st_size, checksum(path)
        self._shards.append(Shard(path.name, documents=batch.num_rows, tokens=self._tokens, bytes=size, sha256=digest))
        write_checksums(path, self._shards[-1], self._folder)
        self._pending, self._tokens = [], 0


def write_batch(path: Path, batch: pa.RecordBatch) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
        writer.write_batch(batch)


def map_batch(path: Path) -> pa.RecordBatch:
    """Memory-map a record batch. Pages are read only when touched, and no file stays open."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_stream(file).read_next_batch()


def lengths(documents: pa.RecordBatch) -> NDArray[np.int64]:
    offsets: NDArray[np.int32] = documents[TOKENS].offsets.to_numpy()
    return np.diff(offsets).astype(np.int64)
