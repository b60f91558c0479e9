"""Detect that a run has diverged, find the rank and the rows at fault, and roll back to a checkpoint."""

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

LOSS_EMA_DECAY = 0.95
MAX_RANKS_REPORTED = 4


class Diverged(NamedTuple):
    progress: Progress
    diagnosis: str


def next_progress(
    before: Progress,
    settings: DivergenceSettings,
    phase: Phase,
    loss: float,
    update: Update,
    tokens: int,
    next_row: int,
) -> Progress:
    # The moving average restarts with each phase, whose loss may jump: its later positions may be untrained.
    average = None if before.step + 1 == phase.steps.start else before.usual_loss
    usual = loss if average is None else average
    spiked = 0 < settings.spike < loss - usual
    # An fp16 overflow is routine, and not a bad step, as long as the loss scaler can still lower the scale.
    bad = spiked or not math.isfinite(loss) or (update.skipped and not update.scale_too_high)
    return Progress(
        step=before.step + 1,
        next_row=next_row,
        tokens=before.tokens + tokens,
        skipped_steps=before.skipped_steps + update.skipped,
        bad_steps=before.bad_steps + 1 if bad else 0,
        usual_loss=average if bad else LOSS_EMA_DECAY * usual + (1 - LOSS_EMA_DECAY) * loss,
    )


def diagnose(
    engine: Engine, tokenizer: Tokenizer, batch: Batch, rows: range, progress: Progress, update: Update
) -> str:
    """Rerun the last bad step on each rank without communication, and report the ranks and rows that look faulty."""
    ranks = engine.ranks
    losses, finite = _rerun_locally(engine, batch)
    worst = int(losses.nan_to_num(nan=math.inf).argmax())
    text = tokenizer.decode(batch.input_ids[worst, :30].tolist(), skip_special_tokens=False)
    report = (
        f"  {ranks.name(ranks.rank)}, rows {rows[0]} to {rows[-1]}: "
        f"{'finite' if finite else 'non-finite'} gradient; row {rows[worst]} has loss {losses[worst]:.4g}: {text!r}"
    )
    results = sorted(ranks.gather((finite, -float(losses[worst].nan_to_num(nan=math.inf)), report)))
    at_fault = [result for result in results if not result[0]]
    symptom = "non-finite gradients" if update.skipped else f"a loss spike above the usual {progress.usual_loss:.3f}"
    return "\n".join(
        [
            f"Steps {progress.step - progress.bad_steps + 1} to {progress.step} had {symptom}. "
            f"When each rank reruns its own rows, {len(at_fault)} of {ranks.size} ranks have a non-finite gradient:",
            *(report for *_, report in (at_fault or results)[:MAX_RANKS_REPORTED]),
        ]
    )


@uncompiled
def _rerun_locally(engine: Engine, batch: Batch) -> tuple[torch.Tensor, bool]:
    """Return each row's mean loss, and whether this rank's gradient is finite. ZeRO's state is not touched."""
    trained = [parameter for parameter in engine.model.parameters() if parameter.requires_grad]
    losses, finite = [], True
    # A full micro-batch might not fit in memory without compilation.
    rows = engine.settings.schedules.micro_batch_at(batch.input_ids.shape[1], engine.micro_batch // 4)
    for logits, micro in map(engine.forward, batch.split(rows)):
        factors = mean_factors(engine.losses, micro).to(micro.labels.device)
        loss = (totals_of(engine.losses, logits, micro) * factors).sum()
        finite &= all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, trained))
        for row, labels in zip(logits.tokens.detach().split(1), micro.labels.split(1), strict=True):
            losses.append(float(summed_loss(row, labels)) / max(1, int(count_labels(labels))))
    return torch.tensor(losses), finite


def roll_back(settings: Settings, diverged: Diverged, lock: DirectoryLock) -> Checkpoint | None:
    """Record a rollback and return the checkpoint to restore. None means that the run restarts from step 0."""
    run, (progress, diagnosis) = RunDir(settings.run.dir), diverged
    lock.require_held()
    rollbacks = read_rollbacks(run.rollbacks)
    saved, last_good_step = list_checkpoints(run.checkpoints), progress.step - progress.bad_steps
    healthy = (found for found in reversed(saved) if not found.damage() and not found.record().progress.bad_steps)
    target = next(healthy, None)
    if target and rollbacks and rollbacks[-1].to_step == target.step == last_good_step:
        target = next(healthy, target)  # it diverged at once on other rows too, so its weights are at fault
    # Without a healthy checkpoint, restart from step 0 only if that loses nothing but bad steps.
    began_pretrained = settings.model.init_from or settings.run.origin
    lost = target is None and (began_pretrained or any(old.step <= last_good_step for old in saved))
    if lost or len(rollbacks) >= settings.divergence.rollbacks:
        raise UserError(
            f"The run diverged, and {'no checkpoint is left to go back to' if lost else 'may not roll back again'} "
            f"({len(rollbacks)} of divergence.rollbacks={settings.divergence.rollbacks} used).\n{diagnosis}\n"
            "If one rank is at fault, suspect its device or its rows. If all are, lower the learning rate"
            + (f" in a branch: run.from={run.path}@{target.step} run.dir=NEW optimizer.lr=..." if target else ".")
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
