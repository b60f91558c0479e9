"""One rank's share of each step's rows, read ahead by loader workers."""

import math
import signal
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .batch import Batch
from .settings import STOP_SIGNALS


def share(rows: range, rank: int, ranks: int) -> range:
    """Shares differ by at most one row."""
    return rows[len(rows) * rank // ranks : len(rows) * (rank + 1) // ranks]


class _Parcel(NamedTuple):
    """A batch as one tensor: each that leaves a worker costs half a millisecond, however small."""

    numbers: Tensor
    shapes: list[list[int]]

    @classmethod
    def of(cls, batch: Batch) -> Self:
        return cls(torch.cat([field.flatten() for field in batch]), [list(field.shape) for field in batch])

    def opened(self) -> Batch:
        return Batch._make(map(Tensor.view, self.numbers.split(list(map(math.prod, self.shapes))), self.shapes))


class StepStream(IterableDataset[_Parcel]):
    def __init__(self, steps: range, batch_of_step: Callable[[int], Batch]) -> None:
        self._steps, self._batch_of_step = steps, batch_of_step

    def __iter__(self) -> Iterator[_Parcel]:
        worker = get_worker_info()
        # The DataLoader asks its workers in turn, which puts the steps back in order.
        steps = self._steps[worker.id :: worker.num_workers] if worker else self._steps
        return (_Parcel.of(self._batch_of_step(step)) for step in steps)


def load(stream: StepStream, workers: int, pin_memory: bool = False) -> Generator[Batch]:
    """Closing the generator ends the workers."""
    loader = DataLoader(
        stream,
        batch_size=None,
        num_workers=workers,
        pin_memory=pin_memory,
        worker_init_fn=_leave_signals_to_the_rank,
        multiprocessing_context="fork" if workers else None,
    )
    yield from map(_Parcel.opened, loader)


def _leave_signals_to_the_rank(worker: int) -> None:
    """Schedulers signal every process of a job, and a dead worker would crash the rank before it saves."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
