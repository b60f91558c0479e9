"""The training loop."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from ..data.batch import Batch
from ..data.mixture import Mixture
from ..data.rows import Rows
from ..data.stream import StepStream, load, share
from . import watchdog
from .checkpoint import Record, write_checkpoint
from .divergence import Diverged, advance, diagnose, has_diverged
from .engine.engine import Engine
from .engine.state import gather_parts
from .evaluation import evaluate
from .lock import RunLock
from .monitor import Monitor
from .profiling import traced
from .progress import Progress, Rollback, rows_of_step
from .run_dir import RunDir
from .schedule import mask_rate
from .settings import falls_on


@dataclass(frozen=True)
class Job:
    engine: Engine
    mixture: Mixture
    lock: RunLock
    stop_asked: Callable[[], bool]


def train(job: Job, start: Progress, rollbacks: list[Rollback]) -> Progress | Diverged:
    """Train to the last step or until any rank is asked to stop, and save; or until the run diverges."""
    engine, mixture, settings, ranks = job.engine, job.mixture, job.engine.settings, job.engine.ranks

    def rows_of(step: int) -> range:
        return rows_of_step(step, settings, start, rollbacks)

    def own_rows_of(step: int) -> range:
        return share(rows_of(step), ranks.rank, ranks.size)

    def batch_of(step: int) -> Batch:
        return rows[settings.phase_at(step)].batch(own_rows_of(step), mask_rate(settings, step))

    steps = range(start.step + 1, settings.train.steps + 1)
    rows = {
        phase: Rows(mixture, "train", settings.data_at(phase.steps.start), settings.run.seed)
        for phase in settings.phases()
    }
    batches = load(StepStream(steps, batch_of), settings.data.workers, ranks.device.type == "cuda")
    if settings.train.profile and ranks.is_leader:
        batches = traced(batches, steps, RunDir(settings.run.dir).profile)
    progress, saved_at = start, time.monotonic()
    with closing(batches), closing(Monitor(engine, start, job.lock)) as monitor:
        if settings.model.init_from and not start.step and (scores := evaluate(engine, mixture, 0)):
            monitor.evaluation(0, scores)
        for step, batch in zip(steps, monitor.timed(batches), strict=False):
            own_scores = engine.accumulate(batch, step)
            # Signals and clocks differ between ranks, so what they call for is agreed here.
            overdue = 0 < settings.checkpoint.minutes * 60 <= time.monotonic() - saved_at
            update, (tokens, stopping, save_due, loss, *pairs) = engine.update(
                step, batch.lengths.sum(), job.stop_asked(), overdue, *own_scores
            )
            watchdog.beat()
            progress = advance(progress, settings, loss, update, int(tokens), rows_of(step).stop)
            monitor.step(progress, loss, pairs, update)
            if has_diverged(progress, settings, loss):
                return Diverged(progress, diagnose(engine, mixture, batch, own_rows_of(step), progress, update))

            ends_phase = step == settings.phase_at(step).steps[-1]
            if (ends_phase or falls_on(step, settings.eval.every)) and (scores := evaluate(engine, mixture, step)):
                monitor.evaluation(step, scores)
            # Routine saves wait out bad steps, which would push the healthy checkpoints out.
            routine = (save_due or falls_on(step, settings.checkpoint.every)) and not progress.bad_steps
            if ends_phase or stopping or routine or falls_on(step, settings.checkpoint.keep_every):
                with monitor.saving(step):
                    _save(job, progress)
                saved_at = time.monotonic()
            if stopping:
                break
    return progress


def _save(job: Job, progress: Progress) -> None:
    engine = job.engine
    settings, run = engine.settings, RunDir(engine.settings.run.dir)
    record = Record(
        progress=progress,
        settings=settings,
        corpus_fingerprint=job.mixture.fingerprint,
        tokenizer=job.mixture.vocabulary,
        precision=engine.precision,
        ranks=engine.ranks.size,
        loss_scaler=engine.zero.scaler_state(),
    )
    parts = gather_parts(engine)

    def write() -> None:
        job.lock.require_held()
        write_checkpoint(run.checkpoints, record, parts.items())
        run.saved.touch()
        run.prune(settings.checkpoint.keep)

    engine.ranks.from_leader(write)
    watchdog.beat()
