"""Notice that a run has gone wrong, say where, and take it back to a checkpoint."""

import math
from typing import NamedTuple

import torch
from tokenizers import Tokenizer

from ..common.console import say
from ..common.errors import UserError
from ..common.files import set_aside
from ..common.lock import DirectoryLock
from ..data.stream.batch import Batch
from .checkpoint.format import Checkpoint, list_checkpoints
from .checkpoint.progress import Progress, Rollback, read_rollbacks, write_rollbacks
from .checkpoint.run_dir import RunDir
from .engine.compiling import uncompiled
from .engine.engine import Engine, Update
from .objectives.cross_entropy import count_labels, summed_loss
from .objectives.losses import mean_factors, totals_of
from .schedule import Phase
from .settings import DivergenceSettings, Settings

USUAL_LOSS_MEMORY = 0.95
SUSPECTS_SHOWN = 4


class Diverged(NamedTuple):
    progress: Progress
    diagnosis: str


def advance(
    before: Progress,
    settings: DivergenceSettings,
    phase: Phase,
    loss: float,
    update: Update,
    tokens: int,
    next_row: int,
) -> Progress:
    # A phase has a loss of its own: its later positions, say, may be untrained.
    known = None if before.step + 1 == phase.steps.start else before.usual_loss
    usual = loss if known is None else known
    spiked = 0 < settings.spike < loss - usual
    # An overflow is the loss scaler's daily work, for as long as it can lower the scale.
    bad = spiked or not math.isfinite(loss) or (update.skipped and not update.scale_too_high)
    return Progress(
        step=before.step + 1,
        next_row=next_row,
        tokens=before.tokens + tokens,
        skipped_steps=before.skipped_steps + update.skipped,
        bad_steps=before.bad_steps + 1 if bad else 0,
        usual_loss=known if bad else USUAL_LOSS_MEMORY * usual + (1 - USUAL_LOSS_MEMORY) * loss,
    )


def diagnose(
    engine: Engine, tokenizer: Tokenizer, batch: Batch, rows: range, progress: Progress, update: Update
) -> str:
    """Each rank goes through its rows of the last bad step again, alone, so that a fault shows where it arises."""
    ranks = engine.ranks
    losses, finite = _probe(engine, batch)
    worst = int(losses.nan_to_num(nan=math.inf).argmax())
    text = tokenizer.decode(batch.input_ids[worst, :30].tolist(), skip_special_tokens=False)
    report = (
        f"  {ranks.name(ranks.rank)}, rows {rows[0]} to {rows[-1]}: "
        f"{'finite' if finite else 'non-finite'} gradient; row {rows[worst]} has loss {losses[worst]:.4g}: {text!r}"
    )
    suspects = sorted(ranks.gather((finite, -float(losses[worst].nan_to_num(nan=math.inf)), report)))
    at_fault = [suspect for suspect in suspects if not suspect[0]]
    symptom = "non-finite gradients" if update.skipped else f"a loss spike above the usual {progress.usual_loss:.3f}"
    return "\n".join(
        [
            f"Steps {progress.step - progress.bad_steps + 1} to {progress.step} had {symptom}. "
            f"Run again alone, {len(at_fault)} of {ranks.size} ranks have a non-finite gradient:",
            *(report for *_, report in (at_fault or suspects)[:SUSPECTS_SHOWN]),
        ]
    )


@uncompiled
def _probe(engine: Engine, batch: Batch) -> tuple[torch.Tensor, bool]:
    """Each row's mean loss, and whether this rank's gradient is finite. ZeRO sees none of it."""
    trained = [parameter for parameter in engine.model.parameters() if parameter.requires_grad]
    losses, finite = [], True
    # Uncompiled, a whole micro-batch might not fit.
    rows = engine.settings.schedules.micro_batch_at(batch.input_ids.shape[1], engine.micro_batch // 4)
    for logits, micro in map(engine.forward, batch.split(rows)):
        loss = (
            totals_of(engine.losses, logits, micro) * mean_factors(engine.losses, micro).to(micro.labels.device)
        ).sum()
        finite &= all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, trained))
        for row, labels in zip(logits.tokens.detach().split(1), micro.labels.split(1), strict=True):
            losses.append(float(summed_loss(row, labels)) / max(1, int(count_labels(labels))))
    return torch.tensor(losses), finite


def roll_back(settings: Settings, diverged: Diverged, lock: DirectoryLock) -> Checkpoint | None:
    """Put a rollback on record and return its checkpoint, which is None for the run's start."""
    run, (progress, diagnosis) = RunDir(settings.run.dir), diverged
    lock.require_held()
    rollbacks = read_rollbacks(run.rollbacks)
    saved = list_checkpoints(run.checkpoints)
    healthy = (found for found in reversed(saved) if not found.damage() and not found.record().progress.bad_steps)
    target = next(healthy, None)
    if target and rollbacks and rollbacks[-1].to_step == target.step == progress.step - progress.bad_steps:
        target = next(healthy, target)  # it fails on other rows too, so the fault is in its weights
    # With no healthy checkpoint, the start will do only if nothing but bad steps would be lost.
    began_trained = settings.model.init_from or settings.run.origin
    lost = target is None and (began_trained or any(old.step <= progress.step - progress.bad_steps for old in saved))
    if lost or len(rollbacks) >= settings.divergence.rollbacks:
        raise UserError(
            f"The run diverged, and {'no checkpoint is left to go back to' if lost else 'may not roll back again'} "
            f"({len(rollbacks)} of divergence.rollbacks={settings.divergence.rollbacks} used).\n{diagnosis}\n"
            "One rank at fault points to its device or its rows. If all are, lower the rate"
            + (f" in a branch: run.from={run.path}@{target.step} run.dir=NEW optimizer.lr=..." if target else ".")
        )
    step = target.step if target else 0
    if target is None:
        run.saved.unlink(missing_ok=True)
    # In this order, a kill in between only makes the run diverge, and come here, once more.
    for checkpoint in reversed(saved):
        if checkpoint.step > step:
            set_aside(checkpoint.path, "diverged")
    rollback = Rollback(from_step=progress.step, to_step=step, next_row=progress.next_row, diagnosis=diagnosis)
    write_rollbacks(run.rollbacks, [*rollbacks, rollback])
    say(
        f"{diagnosis}\nRolling back to step {step}, and going on at row {progress.next_row} "
        f"(rollback {len(rollbacks) + 1} of {settings.divergence.rollbacks})."
    )
    return target
