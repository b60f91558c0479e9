"""Find the checkpoint that a run resumes from, and refuse changed settings that would make it a different run."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ...common.console import say
from ...common.errors import UserError
from ...common.files import set_aside
from ...common.lock import DirectoryLock
from ...common.settings import compare, flatten, list_changes
from ...data.stream.mixture import Mixture
from ..settings import FREE_ON_RESUME, Settings
from .branch import branch_command, branch_obstacle, copy_origin, find_origin
from .format import MOMENTS, WEIGHTS, Checkpoint, Record, list_checkpoints, write_checkpoint
from .run_dir import RunDir
from .teacher import Teacher, find_copy, require_intact, require_replaceable, write_copy

START_UP_CHECKSUM_BYTES = 2**30  # about a second, to refuse a bad copy early. Every later read is verified too


class Importer(NamedTuple):
    """Loads other people's models, which needs `transformers`."""

    source: Callable[[Settings, Mixture], dict[str, Tensor]]  # the weights of model.init_from
    teacher: Callable[[Settings, Mixture], Teacher]


class Start(NamedTuple):
    checkpoint: Checkpoint | None
    damaged: dict[Checkpoint, str]
    branching: bool  # the checkpoint belongs to another run


def find_start(settings: Settings, mixture: Mixture) -> Start:
    """Find the checkpoint to resume or branch from, without changing any file."""
    run = RunDir(settings.run.dir)
    run.require_no_foreign_files()
    checkpoint, damaged = run.last_intact_checkpoint()
    if checkpoint:
        _require_same_run(checkpoint.record(), settings, mixture)
    elif run.export.exists() or run.saved.exists():
        raise UserError(
            f"The checkpoints of {run.path} are gone. Restore them to {run.checkpoints}, "
            "or choose another run.dir to train from the start."
        )
    elif settings.run.origin:
        return Start(find_origin(settings.run.origin, settings, mixture), {}, branching=True)
    return Start(checkpoint, damaged, branching=False)


def open_run(settings: Settings, mixture: Mixture, lock: DirectoryLock, importer: Importer) -> Checkpoint | None:
    """Lock and set up the run directory, and return the checkpoint to resume from. A refused run is left unchanged."""
    run = RunDir(settings.run.dir)
    run.require_no_foreign_files()  # before the lock is created in the directory
    mixture.verify(START_UP_CHECKSUM_BYTES)
    lock.acquire()
    checkpoint, damaged, branching = find_start(settings, mixture)
    imported = importer.source(settings, mixture) if settings.model.init_from and not checkpoint else None
    finished = checkpoint and not branching and run.is_finished(checkpoint.record())
    teacher = _teacher(settings, mixture, importer) if settings.distill.teacher and not finished else None
    for bad, damage in damaged.items():
        say(f"Checkpoint {bad.path} is damaged ({damage}). It is set aside as {set_aside(bad.path, 'damaged').name}.")
    if not checkpoint and run.exists():
        say(f"{run.path} ended before its first checkpoint, so it starts again from step 1.")
        if run.rollbacks.exists() and compare(flatten(run.settings()), flatten(settings), FREE_ON_RESUME):
            run.rollbacks.unlink()  # they belong to an attempt with other settings
    if not checkpoint or checkpoint.step < settings.train.steps:
        run.final.unlink(missing_ok=True)  # the last checkpoint was lost, so the run is no longer finished
    run.set_up(settings, mixture)
    if teacher:
        write_copy(settings, mixture.vocabulary.fingerprint, teacher)
    if checkpoint and branching:
        copy_origin(checkpoint, settings, mixture)
    elif imported:
        # Save the imported weights as step 0, so that the run resumes as usual and no longer needs its source.
        parts = [(WEIGHTS, imported), *((moment, {}) for moment in MOMENTS)]
        write_checkpoint(run.checkpoints, Record.at_step_0(settings, mixture), parts)
    else:
        return checkpoint
    run.saved.touch()
    return list_checkpoints(run.checkpoints)[-1]


def _teacher(settings: Settings, mixture: Mixture, importer: Importer) -> Teacher | Path:
    require_replaceable(settings)
    if copy := find_copy(settings, mixture.vocabulary.fingerprint):
        require_intact(*copy)
        return copy[0]
    say(f"Copying the teacher {settings.distill.teacher} into the run.")
    return importer.teacher(settings, mixture)


def require_rows_for_all_ranks(settings: Settings, mixture: Mixture, ranks: int) -> None:
    """Check that every rank gets at least one row in every step, and that the corpora suit the data settings."""
    batches = {phase.setting("global_batch"): phase.global_batch for phase in settings.schedules.phases}
    if first := settings.train.first_batch:
        batches[f"train.first_batch={first}"] = first
    for setting, rows in batches.items():
        if rows < ranks:
            raise UserError(f"{setting} leaves some of the {ranks} ranks without a row. Raise it, or use fewer ranks.")
    for corpus in mixture.corpora:
        corpus.require_compatible(settings.data)


def _require_same_run(record: Record, settings: Settings, mixture: Mixture) -> None:
    changes = compare(flatten(record.settings), flatten(settings), FREE_ON_RESUME)
    if settings.run.origin and "run.from" in changes:
        raise UserError(f"{settings.run.dir} already holds a run. Give the branch a run.dir of its own.")
    if record.tokenizer.fingerprint != mixture.vocabulary.fingerprint:
        changes["tokenizer"] = (record.tokenizer.fingerprint[:12], mixture.vocabulary.fingerprint[:12])
    if record.corpus_fingerprint != mixture.fingerprint:
        changes["corpus"] = (
            f"{record.settings.data.corpus} ({record.corpus_fingerprint[:12]})",
            f"{settings.data.corpus} ({mixture.fingerprint[:12]})",
        )
    if not changes:
        return
    advice = "Undo them to resume, or choose another run.dir for a new run."
    if not branch_obstacle(record, settings, mixture):
        advice += f" To continue from here with them, branch:\n  {branch_command(record, settings)}"
    raise UserError(
        f"{settings.run.dir} is at step {record.progress.step}, and these changes would alter it:\n"
        + list_changes(changes)
        + advice
    )
