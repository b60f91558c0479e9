"""The learning rate, the mask rate and the batch size, as pure functions of the step."""

import math
from bisect import bisect_left

from .settings import Phase, Settings

RAMP_STAGES = 8


def learning_rate(settings: Settings, step: int) -> float:
    """For steps from 1 to train.steps; never zero. A phase with a rate of its own runs the schedule afresh."""
    starts = {phase.steps.start: phase.lr for phase in settings.phases() if phase.lr}
    first = max(start for start in starts if start <= step)
    stop = min((start for start in starts if start > step), default=settings.train.steps + 1)
    peak, schedule, steps, step = starts[first], settings.schedule, stop - first, step - first + 1
    warmup = round(schedule.warmup * steps)
    if step <= warmup:
        return peak * step / warmup
    last_at_peak = warmup
    if schedule.kind == "constant_then_decay":
        last_at_peak = max(warmup, steps - round(schedule.decay * steps))
    if step <= last_at_peak:
        return peak
    done = (step - 1 - last_at_peak) / (steps - last_at_peak)
    left = (1 + math.cos(math.pi * done)) / 2 if schedule.kind == "cosine" else 1 - done
    return peak * (schedule.final + (1 - schedule.final) * left)


def mask_rate(settings: Settings, step: int) -> float:
    first, last = settings.data.mask_rate, settings.data.final_mask_rate
    return first if last is None else first + (last - first) * (step - 1) / max(1, settings.train.steps - 1)


def rows_through(settings: Settings, step: int) -> int:
    """The rows of steps 1 to `step`."""
    return sum(phase_rows(settings, phase, step) for phase in settings.phases())


def tokens_through(settings: Settings, step: int) -> int:
    return sum(phase_rows(settings, phase, step) * phase.seq_len for phase in settings.phases())


def phase_rows(settings: Settings, phase: Phase, step: int) -> int:
    """Its rows up to `step`. In the first phase, a ramp climbs from first_batch to global_batch in equal stages."""
    train, steps = settings.train, len(phase.steps[: max(0, step + 1 - phase.steps.start)])
    lacking = train.global_batch - train.first_batch if train.first_batch and phase.number == 1 else 0
    rows = steps * phase.global_batch
    for stage in range(RAMP_STAGES):
        rise = lacking * (stage + 1) // RAMP_STAGES - lacking * stage // RAMP_STAGES
        rows -= rise * min(steps, int(train.batch_ramp * train.steps * (stage + 1) / RAMP_STAGES))
    return rows


def steps_for(settings: Settings, tokens: int) -> int:
    """The fewest train.steps that hold so many tokens."""

    def held_by(steps: int) -> int:
        train = settings.train.model_copy(update={"steps": steps})
        return tokens_through(settings.model_copy(update={"train": train}), steps)

    return bisect_left(range(tokens + 1), tokens, key=held_by)
