"""Prefetch one rank's shard of each step's batch in worker processes."""

import signal
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ...common.errors import UserError
from ...common.signals import STOP_SIGNALS
from ...common.workers import end_with_the_parent
from .batch import Batch

Loaded = Batch | UserError


def shard_of(rows: range, rank: int, ranks: int) -> range:
    """Return one rank's shard of the rows. Shards differ in size by at most one row."""
    return rows[len(rows) * rank // ranks : len(rows) * (rank + 1) // ranks]


@dataclass
class _PickledBatch:
    """Pickles a batch as NumPy arrays. To receive a tensor, the rank would have to ask the worker for its memory."""

    batch: Batch

    def __getstate__(self) -> list[NDArray[np.int64]]:
        return [field.numpy() for field in self.batch]

    def __setstate__(self, fields: list[NDArray[np.int64]]) -> None:
        self.batch = Batch._make(map(torch.from_numpy, fields))

    def pin_memory(self) -> "_PickledBatch":
        return _PickledBatch(Batch._make(field.pin_memory() for field in self.batch))


class StepStream(IterableDataset[_PickledBatch | UserError]):
    """Yields an error in place of a batch that cannot be read, so that all ranks can agree to save before they stop."""

    def __init__(self, steps: range, batch_of_step: Callable[[int], Batch]) -> None:
        self._steps, self._batch_of_step = steps, batch_of_step

    def __iter__(self) -> Iterator[_PickledBatch | UserError]:
        worker = get_worker_info()
        # The DataLoader reads its workers round-robin, which puts the steps back in order.
        steps = self._steps[worker.id :: worker.num_workers] if worker else self._steps
        for step in steps:
            try:
                yield _PickledBatch(self._batch_of_step(step))
            except UserError as error:
                yield error


def load(stream: StepStream, workers: int, pin_memory: bool = False) -> Generator[Loaded]:
    """Yield the stream's batches in order. Closing the generator stops the workers."""
    loader = DataLoader(
        stream,
        batch_size=None,
        num_workers=workers,
        pin_memory=pin_memory,
        worker_init_fn=_init_worker,
        multiprocessing_context="fork" if workers else None,
    )
    yield from (item if isinstance(item, UserError) else item.batch for item in loader)


def _init_worker(worker: int) -> None:
    """Ignore stop signals: schedulers signal every process, and a dead worker would crash the rank before it saves."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    end_with_the_parent()
