"""How far a run has come, and which rows come next."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ...common.errors import UserError
from ...common.files import replace_text
from ..schedule import Schedules


class Progress(BaseModel, frozen=True):
    step: int = 0
    next_row: int = 0
    tokens: int = 0
    skipped_steps: int = 0
    bad_steps: int = 0  # in a row, up to now
    usual_loss: float | None = None  # a moving average over the steps that were not bad


class Rollback(BaseModel, frozen=True):
    """After `to_step`, the stream goes on at `next_row`."""

    from_step: int
    to_step: int
    next_row: int
    diagnosis: str


_ROLLBACKS = TypeAdapter(list[Rollback])


def read_rollbacks(path: Path) -> list[Rollback]:
    try:
        return _ROLLBACKS.validate_json(path.read_bytes()) if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is damaged. Restore it; or remove it, and the run meets those rows again.") from error


def write_rollbacks(path: Path, rollbacks: list[Rollback]) -> None:
    replace_text(path, _ROLLBACKS.dump_json(rollbacks, indent=1).decode())


def rows_of_step(step: int, schedules: Schedules, start: Progress, rollbacks: list[Rollback]) -> range:
    """The numbers of the rows of any step after `start`."""
    known_step, row = start.step, start.next_row
    for rollback in rollbacks:  # in the order they happened, so each overrules those that it undid
        if start.step <= rollback.to_step < step:
            known_step, row = rollback.to_step, rollback.next_row
        elif rollback.to_step < start.step:
            known_step, row = start.step, start.next_row
    shift = row - schedules.rows_through(known_step)
    return range(shift + schedules.rows_through(step - 1), shift + schedules.rows_through(step))
