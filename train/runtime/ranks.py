"""This process's rank in the job, and the small collectives that are used outside the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ...common.console import say
from ...common.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    device: torch.device
    hosts: tuple[str, ...]  # the host name of each rank

    @property
    def is_leader(self) -> bool:
        """Rank 0 is the leader. Only the leader prints and writes to the run directory."""
        return self.rank == 0

    @property
    def nodes(self) -> int:
        return len(set(self.hosts))

    def name(self, rank: int) -> str:
        return f"rank {rank} on {self.hosts[rank]}"

    def say(self, text: str) -> None:
        if self.is_leader:
            say(text)

    def sum(self, *values: Tensor | float) -> list[float]:
        tensors = (torch.as_tensor(value, dtype=torch.float64) for value in values)
        totals = torch.stack([tensor.to(self.device, non_blocking=True) for tensor in tensors])
        dist.all_reduce(totals)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def raise_on_all(self, error: Exception | None) -> None:
        """If any rank has an error, raise the first of them on every rank."""
        for rank, found in enumerate(self.gather(error)):
            if found:
                raise type(found)(f"{found} This happened to {self.name(rank)}.") if self.size > 1 else found

    def shut_down(self) -> None:
        """Synchronise, then destroy the process group, so that no rank exits while its data is still in flight."""
        self.sum(0)
        dist.destroy_process_group()

    def from_leader(self, work: Callable[[], T]) -> T:
        """Run `work` on the leader while the others wait. Return its result, or raise its error, on every rank."""
        result: list[Any] = [None]
        if self.is_leader:
            try:
                result = [work()]
            except (UserError, OSError) as error:
                result = [UserError(str(error))]
        dist.broadcast_object_list(result)
        if isinstance(result[0], UserError):
            raise result[0]
        return cast(T, result[0])
