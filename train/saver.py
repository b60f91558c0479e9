"""Decide when a run saves, and write its checkpoints."""

import time

from ..common.lock import DirectoryLock
from .checkpoint.format import Record, write_checkpoint
from .checkpoint.progress import Progress
from .checkpoint.run_dir import RunDir
from .engine.engine import Engine
from .engine.state import gather_parts
from .runtime import watchdog
from .schedule import falls_on
from .settings import CheckpointSettings


class Saver:
    def __init__(self, run: RunDir, settings: CheckpointSettings, lock: DirectoryLock, template: Record) -> None:
        """`template` holds the fields that are the same in all checkpoints of this job."""
        self._run, self._settings, self._lock, self._template = run, settings, lock, template
        self._saved_at = time.monotonic()

    def is_overdue(self) -> bool:
        return 0 < self._settings.minutes * 60 <= time.monotonic() - self._saved_at

    def is_due(self, progress: Progress, overdue: bool) -> bool:
        # Routine saves pause during bad steps, or they would cause the healthy checkpoints to be pruned.
        routine = (overdue or falls_on(progress.step, self._settings.every)) and not progress.bad_steps
        return routine or falls_on(progress.step, self._settings.keep_every)

    def save(self, engine: Engine, progress: Progress) -> None:
        record = self._template.model_copy(update={"progress": progress, "loss_scaler": engine.zero.scaler_state()})
        parts = gather_parts(engine)

        def write() -> None:
            self._lock.require_held()
            write_checkpoint(self._run.checkpoints, record, parts.items())
            self._run.saved.touch()
            self._run.prune(self._settings.keep)

        engine.ranks.from_leader(write)
        watchdog.heartbeat()
        self._saved_at = time.monotonic()
