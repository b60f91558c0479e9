"""The learning rate, the mask rate, the batch size and the sequence length, as pure functions of the step."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

RAMP_STAGES = 8


class ScheduleSettings(BaseModel, extra="forbid", frozen=True):
    """The learning rate schedule. `warmup` and `decay` are fractions of train.steps, and `final` of optimizer.lr."""

    kind: Literal["linear", "cosine", "constant_then_decay"] = "linear"
    warmup: float = Field(0.06, ge=0, le=1)
    decay: float = Field(0.2, ge=0, le=1)
    final: float = Field(0.02, ge=0, le=1)


class Phase(NamedTuple):
    number: int
    steps: range
    seq_len: int
    global_batch: int
    lr: float | None  # the peak learning rate; None continues the schedule of the previous phase

    def setting(self, key: Literal["seq_len", "global_batch"]) -> str:
        """Format the setting as the user would type it, such as "phase2.seq_len=512"."""
        section = f"phase{self.number}" if self.number > 1 else "data" if key == "seq_len" else "train"
        return f"{section}.{key}={getattr(self, key)}"


@dataclass(frozen=True)
class Schedules:
    steps: int
    phases: tuple[Phase, ...]
    lr_shape: ScheduleSettings
    first_mask_rate: float
    final_mask_rate: float | None
    first_batch: int | None
    batch_ramp: float

    def learning_rate(self, step: int) -> float:
        """Warm up, then decay, but never to zero. A phase with its own peak starts the schedule again."""
        peaks = {phase.steps.start: phase.lr for phase in self.phases if phase.lr}
        first = max(start for start in peaks if start <= step)
        stop = min((start for start in peaks if start > step), default=self.steps + 1)
        peak, shape, steps, step = peaks[first], self.lr_shape, stop - first, step - first + 1
        warmup = round(shape.warmup * steps)
        if step <= warmup:
            return peak * step / warmup
        last_at_peak = warmup
        if shape.kind == "constant_then_decay":
            last_at_peak = max(warmup, steps - round(shape.decay * steps))
        if step <= last_at_peak:
            return peak
        done = (step - 1 - last_at_peak) / (steps - last_at_peak)
        left = (1 + math.cos(math.pi * done)) / 2 if shape.kind == "cosine" else 1 - done
        return peak * (shape.final + (1 - shape.final) * left)

    def mask_rate(self, step: int) -> float:
        first, final = self.first_mask_rate, self.final_mask_rate
        return first if final is None else first + (final - first) * (step - 1) / max(1, self.steps - 1)

    def phase_at(self, step: int) -> Phase:
        """Step 0 belongs to the first phase, and a step past the end to the last one."""
        return next((phase for phase in self.phases if step < phase.steps.stop), self.phases[-1])

    def ends_phase(self, step: int) -> bool:
        return step == self.phase_at(step).steps.stop - 1

    def micro_batch_at(self, seq_len: int, micro_batch: int) -> int:
        """Scale `micro_batch` (rows of the first phase) down for longer rows, to keep the number of tokens."""
        return max(1, micro_batch * self.phases[0].seq_len // max(seq_len, self.phases[0].seq_len))

    def rows_through(self, step: int) -> int:
        """Count the rows of steps 1 to `step`."""
        return sum(self.phase_rows(phase, step) for phase in self.phases)

    def tokens_through(self, step: int) -> int:
        return sum(self.phase_rows(phase, step) * phase.seq_len for phase in self.phases)

    def phase_rows(self, phase: Phase, step: int) -> int:
        """Count a phase's rows up to `step`. The first phase may ramp its batch up from `first_batch` in stages."""
        steps = len(phase.steps[: max(0, step + 1 - phase.steps.start)])
        growth = phase.global_batch - self.first_batch if self.first_batch and phase.number == 1 else 0
        rows = steps * phase.global_batch
        for stage in range(RAMP_STAGES):
            rise = growth * (stage + 1) // RAMP_STAGES - growth * stage // RAMP_STAGES
            rows -= rise * min(steps, int(self.batch_ramp * self.steps * (stage + 1) / RAMP_STAGES))
        return rows


def falls_on(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
