"""Overlap communication with computation, and time both, without making the host wait for the GPU."""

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
    """Runs jobs in order in the background: in a separate CUDA stream on a GPU, and in a thread on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._thread = ThreadPoolExecutor(1, "exchange")

    def start(self, job: Callable[[], object]) -> Wait:
        """Run `job` after all computation issued so far. Call the result to make later computation wait for the job."""
        if self._stream is None:
            return self._thread.submit(job).result
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            job()
        return cast(Wait, self._stream.record_event().wait)


class Stopwatch:
    """Measures how much of the device's time goes to each activity."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._activity: Activity = "other"
        self._marks: list[tuple[Activity, Any]] = []

    @contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        interrupted = self._activity
        self._switch_to(activity)
        yield
        self._switch_to(interrupted)

    def take(self) -> dict[Activity, float]:
        """Return the seconds per activity since the last call. A GPU must have finished the timed work."""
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
