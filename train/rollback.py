"""After a divergence, go back to a healthy checkpoint, or end the run with a way to continue."""

import math

from ..common.console import say
from ..common.errors import UserError
from ..common.files import set_aside
from ..common.lock import DirectoryLock
from .checkpoint.branch import branch_command
from .checkpoint.format import Checkpoint, list_checkpoints
from .checkpoint.progress import Rollback, read_rollbacks, write_rollbacks
from .checkpoint.run_dir import RunDir
from .divergence import Diverged
from .settings import Settings

LR_DIVISOR = 3


def roll_back(settings: Settings, diverged: Diverged, lock: DirectoryLock) -> Checkpoint | None:
    """Record a rollback and return the checkpoint to restore. None means that the run restarts from step 0."""
    run, (progress, diagnosis) = RunDir(settings.run.dir), diverged
    lock.require_held()
    rollbacks = read_rollbacks(run.rollbacks)
    saved, last_good_step = list_checkpoints(run.checkpoints), progress.last_good_step
    healthy = (found for found in reversed(saved) if not found.damage() and not found.record().progress.bad_steps)
    target = next(healthy, None)
    if target and rollbacks and rollbacks[-1].to_step == target.step == last_good_step:
        target = next(healthy, target)  # it diverged at once on other rows too, so its weights are at fault
    # Without a healthy checkpoint, restart from step 0 only if that loses nothing but bad steps.
    began_pretrained = settings.model.init_from or settings.run.origin
    lost = target is None and (began_pretrained or any(old.step <= last_good_step for old in saved))
    if lost or len(rollbacks) >= settings.divergence.rollbacks:
        if target and target.step == last_good_step:
            target = next(healthy, target)  # its own update may have been the fatal one
        raise UserError(
            f"The run diverged, and {'no checkpoint is left to go back to' if lost else 'may not roll back again'} "
            f"({len(rollbacks)} of divergence.rollbacks={settings.divergence.rollbacks} used).\n{diagnosis}\n"
            "If one rank is at fault, suspect its device or its rows. Otherwise lower the learning rate"
            + _way_out(settings, progress.step, target)
        )
    step = target.step if target else 0
    if target is None:
        run.saved.unlink(missing_ok=True)
    # Move the checkpoints before recording the rollback: a kill in between then only repeats the divergence.
    for checkpoint in reversed(saved):
        if checkpoint.step > step:
            set_aside(checkpoint.path, "diverged")
    rollback = Rollback(from_step=progress.step, to_step=step, next_row=progress.next_row, diagnosis=diagnosis)
    write_rollbacks(run.rollbacks, [*rollbacks, rollback])
    say(
        f"{diagnosis}\nRolling back to step {step}, and continuing at row {progress.next_row} "
        f"(rollback {len(rollbacks) + 1} of {settings.divergence.rollbacks})."
    )
    return target


def _way_out(settings: Settings, step: int, target: Checkpoint | None) -> str:
    *earlier, phase = (phase for phase in settings.schedules.phases if phase.lr and phase.steps.start <= step)
    lr = min((phase.lr or 0) / LR_DIVISOR, *(before.lr or 0 for before in earlier), math.inf)
    section = f"phase{phase.number}" if earlier else "optimizer"
    lowered = getattr(settings, section).model_copy(update={"lr": float(f"{lr:.2g}")})
    if target is None:
        return f", as with {section}.lr={lowered.lr}."
    command = branch_command(target.record(), settings.model_copy(update={section: lowered}))
    return f" in a branch from the last healthy checkpoint:\n  {command}"
