"""Decide when a run saves, and write its checkpoints."""

import math
import time

from ..common.lock import DirectoryLock
from .checkpoint.format import Record, write_checkpoint
from .checkpoint.progress import Progress
from .checkpoint.retention import best_checkpoints, prune, yardstick
from .checkpoint.run_dir import RunDir
from .engine.engine import Engine
from .engine.state import gather_parts
from .runtime import watchdog
from .schedule import falls_on
from .settings import CheckpointSettings

# An extra save for a new best held-out loss needs this many steps since the last save. If saves are slow, it must
# also take at most this fraction of the time since then.
EXTRA_SAVE_STEPS, SLOW_SAVE_SECONDS, EXTRA_SAVE_FRACTION = 20, 1.0, 0.02


class Saver:
    def __init__(self, run: RunDir, settings: CheckpointSettings, lock: DirectoryLock, template: Record) -> None:
        """`template` holds the fields that are the same in all checkpoints of this job."""
        self._run, self._settings, self._lock, self._template = run, settings, lock, template
        self._saved_at, self._seconds = time.monotonic(), 0.0
        self._routine_at, self.saved_step = self._saved_at, 0

    def is_overdue(self) -> bool:
        return 0 < self._settings.minutes * 60 <= time.monotonic() - self._routine_at

    def is_due(self, progress: Progress, overdue: bool) -> bool:
        # Routine saves pause during bad steps, or they would cause the healthy checkpoints to be pruned.
        routine = (overdue or falls_on(progress.step, self._settings.every)) and not progress.bad_steps
        return routine or falls_on(progress.step, self._settings.keep_every)

    def deserves_extra_save(self, progress: Progress, held_out_loss: float) -> bool:
        """Only the leader calls this, since it reads the run directory and a clock."""
        cheap = self._seconds <= max(SLOW_SAVE_SECONDS, EXTRA_SAVE_FRACTION * (time.monotonic() - self._saved_at))
        if progress.bad_steps or not cheap or progress.step - self.saved_step < EXTRA_SAVE_STEPS:
            return False
        best = best_checkpoints(self._run).get(yardstick(self._template.settings, progress.step))
        return held_out_loss < (best[0] if best else math.inf)

    def save(self, engine: Engine, progress: Progress, extra: bool = False) -> None:
        began, state = time.monotonic(), {"progress": progress, "loss_scaler": engine.zero.scaler_state()}
        record, parts = self._template.model_copy(update={**state, "extra": extra}), gather_parts(engine)

        def write() -> None:
            self._lock.require_held()
            write_checkpoint(self._run.checkpoints, record, parts.items())
            self._lock.require_held()  # a save can take minutes
            self._run.saved.touch()
            prune(self._run, self._settings.keep, progress.last_good_step)

        engine.ranks.from_leader(write)
        watchdog.heartbeat()
        self._saved_at, self.saved_step = time.monotonic(), progress.step
        self._seconds = self._saved_at - began
        if not extra:
            self._routine_at = self._saved_at

    def prune(self, last_good_step: int) -> None:
        self._lock.require_held()
        prune(self._run, self._settings.keep, last_good_step)
