"""Summarise the state of a run for `bertforge inspect`."""

from typing import Any

from ...common.lock import DirectoryLock
from ..metrics.log import last_line
from .format import list_checkpoints
from .progress import read_rollbacks
from .run_dir import RunDir


def describe_run(run: RunDir) -> dict[str, Any]:
    settings = run.settings()
    holder = DirectoryLock(run.path).live_holder()
    checkpoint, damaged = run.last_intact_checkpoint()
    record = checkpoint.record() if checkpoint else None
    saved_step = checkpoint.step if checkpoint else 0
    line, scores = last_line(run, "lr") or {}, last_line(run, "eval_loss") or {}
    step = max(line.get("step", 0), saved_step) if holder else saved_step
    tokens_left = settings.schedules.tokens_through(settings.train.steps) - settings.schedules.tokens_through(step)
    finished = record is not None and run.is_finished(record)
    speed = line.get("tokens_per_s")
    return {
        "state": "running" if holder else "finished" if finished else "stopped",
        "held_by": holder,
        "step": step,
        "steps": settings.train.steps,
        "hours_left": round(tokens_left / speed / 3600, 2) if speed else None,
        "last_logged_step": line.get("step"),
        **{field: line.get(field) for field in ("loss", "tokens", "tokens_per_s", "skipped_steps")},
        "eval_loss": scores.get("eval_loss"),
        "rollbacks": len(read_rollbacks(run.rollbacks)),
        "checkpoints": [found.step for found in list_checkpoints(run.checkpoints) if found not in damaged],
        "damaged_checkpoints": [found.step for found in damaged],
        "model_step": run.model_step(saved_step) if finished else None,
        "ranks": record.ranks if record else None,
        "precision": record.precision if record else None,
        "export": str(run.export) if run.export.exists() else None,
    }
