"""One thread runs the models. Whatever arrives while it works goes in together next, and is batched by length."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ..tasks.examples import Example
from ..tasks.predictor import Prediction, Predictor

ROUND_CHARACTERS = 12_000  # more would not run faster, and the first in line would wait for the last
TEXT_OVERHEAD = 32  # what even an empty text costs, in characters


class Overloaded(Exception):
    pass


class _Waiting(NamedTuple):
    predictor: Predictor
    examples: list[Example]
    cost: int
    answer: asyncio.Future[list[Prediction]]


class Batcher:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._thread = capacity, ThreadPoolExecutor(1, "model")
        self._queue: deque[_Waiting] = deque()
        self._worker: asyncio.Task[None] | None = None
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
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await waiting.answer

    async def _work(self) -> None:
        while self._queue:
            by_model: dict[Predictor, list[_Waiting]] = {}
            taken = 0
            while self._queue and (not taken or taken + self._queue[0].cost <= ROUND_CHARACTERS):
                taken += self._queue[0].cost
                by_model.setdefault(self._queue[0].predictor, []).append(self._queue.popleft())
            for predictor, requests in by_model.items():
                await self._answer(predictor, requests)

    async def _answer(self, predictor: Predictor, requests: list[_Waiting]) -> None:
        examples = [example for request in requests for example in request.examples]
        run = asyncio.get_running_loop().run_in_executor(self._thread, predictor.predict, examples)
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
