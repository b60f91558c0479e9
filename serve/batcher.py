"""A few threads run the models. What arrives while they work goes in together next, and is batched by length."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from ..tasks.examples import Example, Prediction
from ..tasks.predictor import Predictor

CPU_ROUND = 6_000  # on a CPU more runs little faster, and the first in line would wait for the last
GPU_ROUND = 64_000  # in characters too
MOST_THREADS = 4
TEXT_OVERHEAD = 32  # what even an empty text costs, in characters


class Overloaded(Exception):
    pass


class _Waiting(NamedTuple):
    predictor: Predictor
    examples: list[Example]
    cost: int
    answer: asyncio.Future[list[Prediction]]


class Batcher:
    def __init__(self, capacity: int, device: torch.device) -> None:
        cores, on_cpu = torch.get_num_threads(), device.type == "cpu"
        # Short texts keep cores busier side by side than shared out within each pass.
        self._most_workers, self._round = (min(cores, MOST_THREADS), CPU_ROUND) if on_cpu else (1, GPU_ROUND)
        own_cores = (cores // self._most_workers,)
        self._threads = ThreadPoolExecutor(self._most_workers, "model", torch.set_num_threads, own_cores)
        self._capacity = capacity
        self._queue: deque[_Waiting] = deque()
        self._workers: list[asyncio.Task[None]] = []
        self.texts = self.characters = 0  # waiting or being computed

    @property
    def full(self) -> bool:
        return self.characters >= self._capacity

    async def predict(self, predictor: Predictor, examples: list[Example]) -> list[Prediction]:
        if self.full:
            raise Overloaded
        cost = sum(len(example.text) + len(example.pair or "") + TEXT_OVERHEAD for example in examples)
        waiting = _Waiting(predictor, examples, cost, asyncio.get_running_loop().create_future())
        self._queue.append(waiting)
        self.texts, self.characters = self.texts + len(examples), self.characters + cost
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._most_workers:
            self._workers.append(asyncio.create_task(self._work()))
        return await waiting.answer

    async def _work(self) -> None:
        while self._queue:
            by_model: dict[Predictor, list[_Waiting]] = {}
            taken = 0
            while self._queue and (not taken or taken + self._queue[0].cost <= self._round):
                taken += self._queue[0].cost
                by_model.setdefault(self._queue[0].predictor, []).append(self._queue.popleft())
            for predictor, requests in by_model.items():
                await self._answer(predictor, requests)

    async def _answer(self, predictor: Predictor, requests: list[_Waiting]) -> None:
        examples = [example for request in requests for example in request.examples]
        run = asyncio.get_running_loop().run_in_executor(self._threads, predictor.predict, examples)
        await asyncio.wait([run])
        failure, start = run.exception(), 0
        if failure and len(requests) > 1:  # so that one request cannot fail the others
            for request in requests:
                await self._answer(predictor, [request])
            return
        for request in requests:
            stop = start + len(request.examples)
            self.texts, self.characters = self.texts - len(request.examples), self.characters - request.cost
            if failure and not request.answer.cancelled():
                request.answer.set_exception(RuntimeError(f"The model failed: {failure!r}"))
            elif not request.answer.cancelled():
                request.answer.set_result(run.result()[start:stop])
            start = stop
