"""A compiled run pads its micro-batches to a few fixed shapes, so that all of them can be compiled at start-up."""

import math
from typing import NamedTuple

from ...data.stream.batch import Batch
from ...data.stream.masking import slot_count
from ..schedule import Phase, Schedules

_SLOT_FRACTIONS = (1, 0.75, 0.5)  # of a phase's largest slot count, when the mask rate changes
_RAMP_FRACTIONS = (0.5, 0.25)  # of a full micro-batch's rows, when the batch size ramps up


class Shape(NamedTuple):
    rows: int
    slots: int  # the most masked tokens that a row can hold


def mask_rate_bounds(schedules: Schedules, phase: Phase) -> list[float]:
    return sorted(schedules.mask_rate(step) for step in (phase.steps[0], phase.steps[-1]))


def phase_shapes(schedules: Schedules, phase: Phase, ranks: int, micro_batch: int) -> list[Shape]:
    """Return a phase's shapes, largest first. Every micro-batch of the phase, on any rank, fits in the largest."""
    rows_per_rank = math.ceil(phase.global_batch / ranks)
    micro_batches = math.ceil(rows_per_rank / schedules.micro_batch_at(phase.seq_len, micro_batch))
    rows = math.ceil(rows_per_rank / micro_batches)  # an even split needs the least padding
    fewest, most = (slot_count(mask_rate, phase.seq_len) for mask_rate in mask_rate_bounds(schedules, phase))
    shapes = {Shape(rows, math.ceil(most * fraction)) for fraction in _SLOT_FRACTIONS if most * fraction >= fewest}
    if phase.number == 1 and schedules.first_batch:
        shapes |= {Shape(math.ceil(rows * fraction), most) for fraction in _RAMP_FRACTIONS}
    return sorted(shapes, reverse=True)


def split_and_pad(batch: Batch, shapes: list[Shape]) -> list[Batch]:
    def smallest_for(micro: Batch) -> Shape:
        rows, slots = micro.labels.shape
        return min(shape for shape in shapes if shape.rows >= rows and shape.slots >= slots)

    return [micro.padded(*smallest_for(micro)) for micro in batch.split(shapes[0].rows)]
