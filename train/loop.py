"""The training loop. A row is a packed sequence: several texts that together fill the sequence length."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from ..common.errors import UserError
from ..common.lock import DirectoryLock
from ..common.signals import stop_requested
from ..data.stream.batch import Batch
from ..data.stream.loader import Loaded, StepStream, load, shard_of
from ..data.stream.rows import Rows
from .checkpoint.progress import Progress, Rollback, rows_of_step
from .checkpoint.run_dir import RunDir
from .divergence import Detector, Diverged, diagnose
from .engine.engine import Engine
from .evaluation import SURVIVABLE, Evaluator
from .metrics.log import evaluated_steps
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
    detector = Detector(
        settings.divergence, schedules, job.evaluator.mixture.vocabulary.size, bool(settings.run.origin)
    )
    job.saver.saved_step = start.step
    batches = load(StepStream(steps, batch_of), settings.data.workers, ranks.device.type == "cuda")
    if settings.train.profile and ranks.is_leader and steps:
        batches = traced(batches, steps, run.profile, job.lock)
    with closing(batches), closing(Monitor(engine, run, settings.log, start, job.lock)) as monitor:
        if ranks.from_leader(lambda: _lacks_evaluation(settings, start.step)):
            _evaluate(job, monitor, start)
        loaded = monitor.timed(batches)
        batch, failure = _fetch(loaded)
        ranks.raise_on_all(failure)
        for step in steps:
            assert batch is not None
            own_losses = engine.accumulate(batch, step)
            # Signals, clocks and disks differ between ranks, so the ranks vote on stopping and saving. They vote on
            # the next batch now, while this step can still be saved.
            upcoming, failure = _fetch(loaded)
            votes = {"stop": stop_requested(), "overdue": job.saver.is_overdue(), "unreadable": bool(failure)}
            update, sums = engine.update(step, tokens=batch.lengths.sum(), **votes, **own_losses)
            watchdog.heartbeat()

            progress = detector.next_progress(progress, sums["loss"], update, int(sums["tokens"]), rows_of(step).stop)
            monitor.step(progress, {name: sums[name] for name in own_losses}, update)
            if detector.has_diverged(progress, sums["loss"]):
                tokenizer, rows = job.evaluator.tokenizer, own_rows_of(step)
                return Diverged(progress, diagnose(engine, tokenizer, batch, rows, progress, sums["loss"], update))

            if step - 1 == job.saver.saved_step > start.step and not progress.bad_steps:
                ranks.from_leader(partial(job.saver.prune, step))  # the newest checkpoint has proved healthy
            stopping = sums["stop"] or sums["unreadable"]
            if stopping or schedules.ends_phase(step) or job.saver.is_due(progress, sums["overdue"] > 0):
                _save(job, monitor, progress)
            if sums["unreadable"]:
                ranks.raise_on_all(failure)
            if stopping and step < schedules.steps:
                break
            if _evaluates_at(settings, step):
                _evaluate(job, monitor, progress)
            batch = upcoming
    return progress


def _fetch(loaded: Iterator[Loaded]) -> tuple[Batch | None, UserError | None]:
    found = next(loaded, None)
    return (None, found) if isinstance(found, UserError) else (found, None)


def _save(job: Job, monitor: Monitor, progress: Progress, extra: bool = False) -> None:
    if progress.step != job.saver.saved_step:
        with monitor.saving(progress.step):
            job.saver.save(job.engine, progress, extra)


def _evaluate(job: Job, monitor: Monitor, progress: Progress) -> None:
    try:
        evaluation = job.evaluator.evaluate(job.settings.schedules.phase_at(progress.step).seq_len, details=True)
    except SURVIVABLE:
        _save(job, monitor, progress)
        raise
    monitor.evaluation(progress.step, evaluation)
    from_leader = job.engine.ranks.from_leader
    loss = evaluation.means.get("loss") if evaluation else None
    if loss is not None and from_leader(partial(job.saver.deserves_extra_save, progress, loss)):
        _save(job, monitor, progress, extra=True)


def _evaluates_at(settings: Settings, step: int) -> bool:
    if not step:
        return bool(settings.model.init_from)
    return settings.schedules.ends_phase(step) or falls_on(step, settings.eval.every)


def _lacks_evaluation(settings: Settings, step: int) -> bool:
    """A job saves before it evaluates, so it may have ended in between. A branch measures where it starts."""
    steps = evaluated_steps(RunDir(settings.run.dir))
    return step not in steps and (_evaluates_at(settings, step) or bool(settings.run.origin and not steps))
