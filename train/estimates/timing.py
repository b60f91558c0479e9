"""Time real training steps on this machine, with random weights and without writing a run."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ...data.stream.batch import Batch
from ...data.stream.loader import shard_of
from ...data.stream.mixture import open_mixture
from ...data.stream.rows import Rows
from ...model.heads import PretrainingModel
from ..runtime import watchdog
from ..runtime.hardware import DTYPES, agree_on_flash, agree_on_precision
from ..runtime.ranks import Ranks
from ..settings import Settings
from .footprint import least_free_memory, micro_batch

if TYPE_CHECKING:
    from ..engine.engine import Engine

SECONDS, MOST_STEPS = 20, 50  # the seconds are shared among the phases as the steps are


class Timing(BaseModel):
    ready_at: float  # the clock's time when the first step could begin
    seconds_per_step: float  # averaged over the phases


def time_steps(settings: Settings, result: Path, ranks: Ranks) -> None:
    """What each rank does. The leader writes a Timing to `result`."""
    from ..build import new_engine, new_model  # imports DeepSpeed, which must follow the choice of device
    from ..engine.rehearsal import rehearse

    mixture, schedules = open_mixture(settings.data.corpus), settings.schedules
    vocab_size, precision = mixture.vocabulary.size, agree_on_precision(settings.train.precision, ranks)
    flash = settings.train.flash_attention and agree_on_flash(settings.model.head_size, precision, ranks)
    rows_for = partial(micro_batch, settings, vocab_size, precision, ranks.size, least_free_memory(ranks))
    teacher = None
    if settings.teacher:
        teacher = PretrainingModel(settings.teacher, vocab_size).to(ranks.device, DTYPES[precision]).eval()
    engine = new_engine(new_model(settings, vocab_size), settings, precision, ranks, rows_for(flash), teacher)
    phase_rows = {
        phase: Rows(mixture, "train", settings.data.at_length(phase.seq_len), 0) for phase in schedules.phases
    }
    rehearse(engine, phase_rows, flash, rows_for)
    ready_at, seconds_per_step = time.time(), 0.0
    for phase, rows in phase_rows.items():
        step, fraction = phase.steps[-1], len(phase.steps) / schedules.steps
        batch = rows.batch(shard_of(range(phase.global_batch), ranks.rank, ranks.size), schedules.mask_rate(step))
        _repeat(engine, batch, step, 0)  # the first step allocates memory
        seconds_per_step += fraction * _repeat(engine, batch, step, fraction * SECONDS)
    engine.exchange.finish()
    if ranks.is_leader:
        result.write_text(Timing(ready_at=ready_at, seconds_per_step=seconds_per_step).model_dump_json())


def _repeat(engine: "Engine", batch: Batch, step: int, seconds: float) -> float:
    """Repeat a step until any rank finds that the time is up, and return its mean time."""
    start, count, time_is_up = time.perf_counter(), 0, 0.0
    while not time_is_up and count < MOST_STEPS:
        engine.accumulate(batch, step)
        _, votes = engine.update(step, time_is_up=time.perf_counter() - start >= seconds)
        count, time_is_up = count + 1, votes["time_is_up"]
        watchdog.heartbeat()
    return (time.perf_counter() - start) / count
