"""Dynamic batching: a few threads run the models, and requests that arrive meanwhile form the next batch."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from ..tasks.examples import Example, Prediction
from ..tasks.predictor import Predictor
from .settings import counted_characters

# A worker takes this many characters at once. On a CPU, more is hardly faster and delays the first request.
CPU_BATCH_CHARACTERS, GPU_BATCH_CHARACTERS = 6_000, 64_000
MAX_THREADS = 4
TEXT_OVERHEAD = 32  # what even an empty text costs, in characters


class Overloaded(Exception):
    pass


class _Request(NamedTuple):
    predictor: Predictor
    top: int
    examples: list[Example]
    cost: int
    answer: asyncio.Future[list[Prediction]]


class Batcher:
    def __init__(self, capacity: int, device: torch.device) -> None:
        cores, on_cpu = torch.get_num_threads(), device.type == "cpu"
        # On short texts, parallel forward passes use the cores better than one pass on all of them.
        self._max_workers = min(cores, MAX_THREADS) if on_cpu else 1
        self._batch_characters = CPU_BATCH_CHARACTERS if on_cpu else GPU_BATCH_CHARACTERS
        self._threads = ThreadPoolExecutor(
            self._max_workers, "model", initializer=torch.set_num_threads, initargs=(cores // self._max_workers,)
        )
        self._capacity = capacity
        self._queue: deque[_Request] = deque()
        self._workers: list[asyncio.Task[None]] = []
        self.texts = self.characters = 0  # waiting or being computed

    @property
    def full(self) -> bool:
        return self.characters >= self._capacity

    async def predict(self, predictor: Predictor, examples: list[Example], top: int = 0) -> list[Prediction]:
        if self.full:
            raise Overloaded
        cost = sum(counted_characters(one.text) + counted_characters(one.pair) + TEXT_OVERHEAD for one in examples)
        request = _Request(predictor, top, examples, cost, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        self.texts, self.characters = self.texts + len(examples), self.characters + cost
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._max_workers:
            self._workers.append(asyncio.create_task(self._work()))
        return await request.answer

    async def _work(self) -> None:
        while self._queue:
            by_model: dict[tuple[Predictor, int], list[_Request]] = {}
            taken = 0
            while self._queue and (not taken or taken + self._queue[0].cost <= self._batch_characters):
                taken += self._queue[0].cost
                by_model.setdefault(self._queue[0][:2], []).append(self._queue.popleft())
            for requests in by_model.values():
                await self._answer(requests)

    async def _answer(self, requests: list[_Request]) -> None:
        predictor, top = requests[0][:2]
        examples = [example for request in requests for example in request.examples]
        run = asyncio.get_running_loop().run_in_executor(self._threads, predictor.predict, examples, top)
        await asyncio.wait([run])
        failure, start = run.exception(), 0
        if failure and len(requests) > 1:  # retry one by one, so that a bad request cannot fail the others
            for request in requests:
                await self._answer([request])
            return
        for request in requests:
            stop = start + len(request.examples)
            self.texts, self.characters = self.texts - len(request.examples), self.characters - request.cost
            if failure and not request.answer.cancelled():
                request.answer.set_exception(RuntimeError(f"The model failed: {failure!r}"))
            elif not request.answer.cancelled():
                request.answer.set_result(run.result()[start:stop])
            start = stop
