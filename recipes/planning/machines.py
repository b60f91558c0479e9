"""The hardware of a plan, and how long a run takes on it."""

import tempfile
import time
import timeit
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch

from ...common.console import counted
from ...common.devices import best_device, describe_gpu, gpu_count, native_precisions
from ...common.errors import UserError
from ...common.gpus import GPUS, Gpu, Precision, choose_precision, gpu_precisions, peak_flops
from ...train.estimates import footprint, forecast
from ...train.estimates.timing import Timing, time_steps
from ...train.runtime.hardware import DTYPES
from ...train.runtime.launch import spawn_ranks
from ...train.settings import Settings, TrainSettings


@dataclass(frozen=True)
class Machines:
    gpu: Gpu | None  # None is this machine's CPU
    count: int  # of ranks
    most_per_node: int
    gigabits: float
    precision: Precision
    peak_flops: float  # of one rank
    here: bool

    @classmethod
    def named(cls, name: str, count: int, most_per_node: int, gigabits: float, train: TrainSettings) -> Self:
        if name not in GPUS:
            raise UserError(f"There is no GPU {name}. Name one of {', '.join(GPUS)}, or none to time this machine.")
        gpu = GPUS[name]
        precision = choose_precision(train.precision, [gpu_precisions(gpu.capability)])
        if not (peak := peak_flops(gpu.name, precision)):
            raise UserError(f"The speed of {gpu.name} in {precision} is not known. Leave train.precision out.")
        return cls(gpu, count, most_per_node, gigabits, precision, peak, here=False)

    @classmethod
    def at_hand(cls, count: int | None, train: TrainSettings) -> Self:
        device, gpus = best_device(), gpu_count()
        if count and count > max(1, gpus):
            raise UserError(f"This machine has {counted(gpus, 'GPU')}. To plan for a cluster, add its GPU: --gpu a100.")
        precision = native_precisions(device)[0] if train.precision == "auto" else train.precision
        count = count or max(1, gpus)
        return cls(describe_gpu(device), count, count, 1, precision, _matmul_flops(device, precision), here=True)

    def __str__(self) -> str:
        return f"{self.count} x {self.gpu.name}" if self.gpu else "this CPU"

    @property
    def per_node(self) -> int:
        """Slurm gives every node the same number of GPUs."""
        return max(number for number in range(1, min(self.count, self.most_per_node) + 1) if self.count % number == 0)

    def fewer(self) -> list[Self]:
        """List half the GPUs, a quarter and so on, down to one."""
        return [replace(self, count=self.count >> shift) for shift in range(1, self.count.bit_length())]

    def predicted_seconds(self, settings: Settings, vocab_size: int) -> float:
        if self.gpu:
            _, rows, _ = footprint.choices_for_gpu(self.gpu, self.count, settings, vocab_size)
        else:
            rows = footprint.micro_batch(settings, vocab_size, self.precision, self.count, None)
        cluster = forecast.Cluster(self.count, self.gigabits * forecast.BYTES_PER_GIGABIT, self.per_node)
        return forecast.run_seconds(settings, vocab_size, self.precision, cluster, self.peak_flops, rows)

    def timed_seconds(self, settings: Settings) -> tuple[float, float]:
        """Return the seconds that a job takes to start here, and those of a step."""
        with tempfile.TemporaryDirectory() as folder:
            result, began = Path(folder, "timing.json"), time.time()
            if spawn_ranks(partial(time_steps, settings, result), self.count, settings.train.stall_minutes):
                raise UserError("The timed steps failed, for the reason that is printed above.")
            timing = Timing.model_validate_json(result.read_bytes())
        return timing.ready_at - began, timing.seconds_per_step


def _matmul_flops(device: torch.device, precision: Precision) -> float:
    size = 512 if device.type == "cpu" else 8_192
    matrix = torch.randn(size, size, device=device).to(DTYPES[precision])
    return 2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))
