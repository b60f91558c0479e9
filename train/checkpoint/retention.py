"""Decide which checkpoints a run keeps."""

from ...common.files import remove_directory
from ..metrics.log import held_out_losses
from ..schedule import falls_on
from ..settings import Settings
from .format import Checkpoint, Record, list_checkpoints
from .run_dir import RunDir

Yardstick = tuple[int, int]  # held-out losses are comparable only at the same length and number of rows


def yardstick(settings: Settings, step: int) -> Yardstick:
    return settings.schedules.phase_at(step).seq_len, settings.eval.rows


def best_checkpoints(run: RunDir) -> dict[Yardstick, tuple[float, Checkpoint]]:
    """Find the checkpoint with the lowest held-out loss, and that loss, for each yardstick."""
    losses, best = held_out_losses(run), dict[Yardstick, tuple[float, Checkpoint]]()
    for checkpoint, record in _records(run).items():
        key, loss = yardstick(record.settings, checkpoint.step), losses.get(checkpoint.step)
        if loss is not None and (key not in best or loss <= best[key][0]):
            best[key] = loss, checkpoint
    return best


def prune(run: RunDir, keep: int, last_good_step: int) -> None:
    """Keep the newest `keep` checkpoints, the milestones, the best ones and the last healthy one.

    A step's loss is measured before its update, so only a later good step shows that a checkpoint is healthy.
    """
    records, losses = _records(run), held_out_losses(run)
    counted = [checkpoint for checkpoint, record in records.items() if not record.extra]
    healthy = [checkpoint for checkpoint, record in records.items() if not record.progress.bad_steps]
    proven = [checkpoint for checkpoint in healthy if checkpoint.step < last_good_step]
    kept = {*counted[-keep:], *healthy[-1:], *proven[-1:], *(found for _, found in best_checkpoints(run).values())}
    kept |= {found for found, record in records.items() if record.extra and found.step not in losses}  # log lost
    for checkpoint, record in records.items():
        # Use the checkpoint's own settings, so that a resume without keep_every does not delete the milestones.
        if checkpoint not in kept and not falls_on(checkpoint.step, record.settings.checkpoint.keep_every):
            remove_directory(checkpoint.path)


def _records(run: RunDir) -> dict[Checkpoint, Record]:
    """Leave out any checkpoint whose record is damaged, which is therefore never removed."""
    return {found: record for found in list_checkpoints(run.checkpoints) if (record := found.intact_record())}
