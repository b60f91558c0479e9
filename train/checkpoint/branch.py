"""Branching with `run.from`: start a new run from a checkpoint of another run."""

import shlex
from itertools import count

from ...common.console import say
from ...common.errors import UserError
from ...common.settings import compare, flatten
from ...data.stream.mixture import Mixture
from ...data.stream.order import Leg
from ..settings import Settings
from .format import FORMAT_VERSION, MOMENTS, WEIGHTS, Checkpoint, Record, write_checkpoint
from .progress import legs_after, read_rollbacks, rows_of_step
from .run_dir import RunDir, parse_run_name


def find_origin(origin: str, settings: Settings, mixture: Mixture) -> Checkpoint:
    run, step = parse_run_name(origin)
    checkpoint = run.pick_checkpoint(step, say)
    if obstacle := branch_obstacle(checkpoint.record(), settings, mixture):
        raise UserError(f"Cannot branch from {origin}: {obstacle}.")
    return checkpoint


def branch_obstacle(record: Record, settings: Settings, mixture: Mixture) -> str | None:
    """Return the reason why a run with `settings` cannot branch from this checkpoint, or None if it can."""
    for key, (before, now) in compare(flatten(record.settings), flatten(settings)).items():
        if key.startswith("model.") and key != "model.dropout":
            return f"its weights are for {key}={before}, and not {now}"
    if record.tokenizer.fingerprint != mixture.vocabulary.fingerprint:
        return f"its weights are for a different tokenizer from that of {settings.data.corpus}"
    if settings.train.steps <= record.progress.step:
        return f"a branch continues counting from step {record.progress.step}, so train.steps must be above that"
    return None


def branch_command(record: Record, settings: Settings) -> str:
    """Return the shell command that branches the run in run.dir, with `settings` as the branch's settings."""
    run = RunDir(settings.run.dir)
    folder = run.path.resolve() if run.path.name in ("", "..") else run.path
    names = (folder.with_name(f"{folder.name}-{number}") for number in count(2))
    changes = {key: now for key, (_, now) in compare(flatten(record.settings), flatten(settings)).items()}
    for first, key in (("data.seq_len", "seq_len"), ("train.global_batch", "global_batch")):
        if first in changes:  # set alone, it would apply to all phases
            changes |= {f"phase{phase.number}.{key}": getattr(phase, key) for phase in settings.schedules.phases[1:]}
    changes |= {"run.from": f"{run.path}@{record.progress.step}", "run.dir": next(n for n in names if not n.exists())}
    overrides = (f"{key}={'null' if value is None else value}" for key, value in changes.items())
    return shlex.join(["bertforge", "pretrain", str(run.config), *overrides])


def copy_origin(origin: Checkpoint, settings: Settings, mixture: Mixture) -> None:
    """Copy `origin` as the new run's first checkpoint, so that the run resumes as usual and without its origin."""
    record = origin.record()
    old, progress = record.settings, record.progress
    row, legs = 0, legs_after(progress.step, settings.schedules)
    if record.corpus_fingerprint == mixture.fingerprint:
        rollbacks = read_rollbacks(RunDir(origin.path.parent.parent).rollbacks)
        row = rows_of_step(progress.step + 1, old.schedules, progress, rollbacks).start
        before, now = (run.schedules.phase_at(progress.step + 1).seq_len for run in (old, settings))
        keeps_format_1_order = not record.legs and before == now
        earlier = record.legs or [Leg(before)]
        legs = [] if keeps_format_1_order else legs_after(progress.step, settings.schedules, earlier, row)
    restarted = {"next_row": row, "bad_steps": 0, "usual_loss": None, "lowest_loss": None}
    changes = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "corpus_fingerprint": mixture.fingerprint,
        "progress": progress.model_copy(update=restarted),
        "extra": False,
        "legs": legs,
        "provenance": settings.provenance,
    }
    parts = ((part, origin.tensors(part)) for part in (WEIGHTS, *MOMENTS))
    write_checkpoint(RunDir(settings.run.dir).checkpoints, record.model_copy(update=changes), parts)
    old_lr = old.schedules.learning_rate(progress.step) if progress.step else 0
    new_lr = settings.schedules.learning_rate(progress.step + 1)
    say(f"Branched from {origin.path}. The new schedule takes the learning rate from {old_lr:.3g} to {new_lr:.3g}.")
