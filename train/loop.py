"""The training loop. A row is a packed sequence: several texts that together fill the sequence length."""

import math
from contextlib import closing
from dataclasses import dataclass

from ..common.lock import DirectoryLock
from ..common.signals import stop_requested
from ..data.stream.batch import Batch
from ..data.stream.loader import StepStream, load, shard_of
from ..data.stream.rows import Rows
from .checkpoint.progress import Progress, Rollback, rows_of_step
from .checkpoint.run_dir import RunDir
from .divergence import Diverged, diagnose, next_progress
from .engine.engine import Engine
from .evaluation import Evaluator
from .metrics.monitor import Monitor
from .metrics.profiling import traced
from .runtime import watchdog
from .saver import Saver
from .schedule import Phase, falls_on
from .settings import Settings


@dataclass(frozen=True)
class Job:
    settings: Settings
    engine: Engine
    phase_rows: dict[Phase, Rows]
    evaluator: Evaluator
    saver: Saver
    lock: DirectoryLock


def train(job: Job, start: Progress, rollbacks: list[Rollback]) -> Progress | Diverged:
    """Train until the last step or until any rank is asked to stop, and save. Return early if the run diverges."""
    settings, engine, ranks = job.settings, job.engine, job.engine.ranks
    run, schedules = RunDir(settings.run.dir), settings.schedules

    def rows_of(step: int) -> range:
        return rows_of_step(step, schedules, start, rollbacks)

    def own_rows_of(step: int) -> range:
        return shard_of(rows_of(step), ranks.rank, ranks.size)

    def batch_of(step: int) -> Batch:
        return job.phase_rows[schedules.phase_at(step)].batch(own_rows_of(step), schedules.mask_rate(step))

    progress, steps = start, range(start.step + 1, schedules.steps + 1)
    batches = load(StepStream(steps, batch_of), settings.data.workers, ranks.device.type == "cuda")
    if settings.train.profile and ranks.is_leader:
        batches = traced(batches, steps, run.profile)
    with closing(batches), closing(Monitor(engine, run, settings.log, start, job.lock)) as monitor:
        if settings.model.init_from and not start.step:
            monitor.evaluation(0, job.evaluator.evaluate(settings.data.seq_len))
        for step, batch in zip(steps, monitor.timed(batches), strict=False):
            own_losses = engine.accumulate(batch, step)
            # Signals and clocks differ between ranks, so the ranks vote on stopping and saving.
            votes = {"stop": stop_requested(), "overdue": job.saver.is_overdue()}
            update, sums = engine.update(step, tokens=batch.lengths.sum(), **votes, **own_losses)
            watchdog.heartbeat()

            phase, loss, tokens = schedules.phase_at(step), sums["loss"], int(sums["tokens"])
            progress = next_progress(progress, settings.divergence, phase, loss, update, tokens, rows_of(step).stop)
            monitor.step(progress, {name: sums[name] for name in own_losses}, update)
            if progress.bad_steps >= settings.divergence.patience or (step == steps[-1] and not math.isfinite(loss)):
                tokenizer = job.evaluator.mixture.first.tokenizer()
                return Diverged(progress, diagnose(engine, tokenizer, batch, own_rows_of(step), progress, update))

            ends_phase = step == phase.steps[-1]
            if ends_phase or falls_on(step, settings.eval.every):
                monitor.evaluation(step, job.evaluator.evaluate(phase.seq_len))
            if ends_phase or sums["stop"] or job.saver.is_due(progress, sums["overdue"] > 0):
                with monitor.saving(step):
                    job.saver.save(engine, progress)
            if sums["stop"]:
                break
    return progress
