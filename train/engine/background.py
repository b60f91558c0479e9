"""Run communication beside the arithmetic, and time both, without making the host wait for a GPU."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal, cast

import torch

Wait = Callable[[], object]
Activity = Literal["computing", "waiting", "other"]


class Background:
    """Does jobs in the order given: on a GPU in a stream of its own, and on a CPU in a thread."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._thread = ThreadPoolExecutor(1, "exchange")

    def start(self, job: Callable[[], object]) -> Wait:
        """The job sees all arithmetic so far. Arithmetic that follows a call of the result sees the job."""
        if self._stream is None:
            return self._thread.submit(job).result
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            job()
        return cast(Wait, self._stream.record_event().wait)


class Stopwatch:
    """Splits the device's time among activities."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._activity: Activity = "other"
        self._marks: list[tuple[Activity, Any]] = []

    @contextmanager
    def counting(self, activity: Activity) -> Iterator[None]:
        interrupted = self._activity
        self._switch_to(activity)
        yield
        self._switch_to(interrupted)

    def take(self) -> dict[Activity, float]:
        """The seconds since the last call. A GPU must have finished the work that was counted."""
        seconds: dict[Activity, float] = defaultdict(float)
        for (activity, start), (_, stop) in pairwise(self._marks):
            seconds[activity] += start.elapsed_time(stop) / 1e3 if self._on_gpu else stop - start
        self._marks.clear()
        return seconds

    def _switch_to(self, activity: Activity) -> None:
        self._activity = activity
        if self._on_gpu:
            self._marks.append((activity, torch.cuda.current_stream().record_event(torch.cuda.Event(True))))
        else:
            self._marks.append((activity, time.perf_counter()))
