"""Sum each rank's gradients in fp32, and exchange gradients and weights a block at a time while the model computes.

A block's gradient is sent as soon as the step's last backward pass has finished it. After the update, the new weights
are gathered in the opposite order, and the next forward pass waits for each block only when it needs that block. All
ranks send the same blocks in the same order, however many micro-batches each of them runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from .background import Background, Stopwatch, Wait
from .blocks import Block
from .collectives import Collectives
from .zero import Partition

_COPIES_IN_FLIGHT = 3  # a block has a send buffer, a receive buffer and a buffer for the second level


class Exchange:
    def __init__(
        self, blocks: list[Block], partitions: list[Partition], collectives: Collectives, stopwatch: Stopwatch
    ) -> None:
        self._blocks, self._partitions, self._collectives, self._stopwatch = blocks, partitions, collectives, stopwatch
        self._background = Background(partitions[0].weights.device)
        self._single_rank = torch.distributed.get_world_size() == 1
        self._flat_sums = [
            partition.gradient if self._single_rank else torch.zeros_like(partition.weights, dtype=torch.float32)
            for partition in partitions
        ]
        self.gradient_sums: dict[nn.Parameter, Tensor] = {}  # over this rank's micro-batches; views of _flat_sums
        for index, (block, partition, flat) in enumerate(zip(blocks, partitions, self._flat_sums, strict=True)):
            block.first_module.register_forward_pre_hook(partial(self._await_block, index))
            for weight, offset in zip(block.weights, partition.offsets, strict=True):
                self.gradient_sums[weight] = flat[offset : offset + weight.numel()].view_as(weight)
                weight.register_post_accumulate_grad_hook(partial(self._count_gradient, index))
        self._in_flight: dict[int, Wait] = {}  # by block index
        # The state of the current backward pass:
        self._adding = False
        self._pending_gradients: list[int] = []
        self._unsent: list[int] = []

    def backward(self, losses: Tensor, factors: Tensor, first: bool, last: bool) -> None:
        """Backpropagate (losses * factors).sum(), and add the gradient to the sums.

        The first micro-batch of a step overwrites the sums, and the last one sends them.
        """
        self._adding = not first
        self._pending_gradients = [len(block.weights) for block in self._blocks]
        self._unsent = list(range(len(self._blocks))) if last and not self._single_rank else []
        losses.backward(factors)
        for index, unreached in enumerate(self._pending_gradients):
            if unreached:
                self._finish_block(index)

    def gather_weights(self) -> None:
        """Start the all-gather of the weight shards that each rank has just updated."""
        if not self._single_rank:
            for index, partition in enumerate(self._partitions):
                self._in_flight[index] = self.start(partial(self._collectives.all_gather, partition.weights))

    def connect(self) -> None:
        """Run a dummy exchange, because NCCL allocates the memory for a connection only when it is first used."""
        if not self._single_rank:
            for whole, partition in zip(self._flat_sums, self._partitions, strict=True):
                self._background.start(partial(self._collectives.reduce_scatter, whole, partition.gradient))()
                self._background.start(partial(self._collectives.all_gather, partition.weights))()

    @contextmanager
    def reserving_memory(self) -> Iterator[None]:
        """Hold the memory that exchanging the largest block would need. A rehearsal sends nothing, so it uses this."""
        largest = max((partition.weights for partition in self._partitions), key=len)
        held = largest.new_empty(0 if self._single_rank else _COPIES_IN_FLIGHT * len(largest))
        yield
        del held

    def start(self, collective: Callable[[], object]) -> Wait:
        """Queue `collective` behind those in flight, and return a function that waits for it."""
        wait = self._background.start(collective)

        def timed_wait() -> None:
            with self._stopwatch.timing("waiting"):
                wait()

        return timed_wait

    def finish(self) -> None:
        """Wait for all gradients or weights that are in flight."""
        for index in list(self._in_flight):
            self._await_block(index)

    def _await_block(self, index: int, *_: object) -> None:
        if wait := self._in_flight.pop(index, None):
            wait()

    def _count_gradient(self, index: int, _: Tensor) -> None:
        self._pending_gradients[index] -= 1
        if not self._pending_gradients[index]:
            self._finish_block(index)

    def _finish_block(self, index: int) -> None:
        weights = self._blocks[index].weights
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        combine = torch._foreach_add_ if self._adding else torch._foreach_copy_
        combine([self.gradient_sums[weight] for weight in weights], gradients)
        for weight in weights:
            weight.grad = None
        self._pending_gradients[index] = 0
        while self._unsent and not self._pending_gradients[self._unsent[-1]]:
            ready = self._unsent.pop()
            whole, shard = self._flat_sums[ready], self._partitions[ready].gradient
            self._in_flight[ready] = self.start(partial(self._collectives.reduce_scatter, whole, shard))
