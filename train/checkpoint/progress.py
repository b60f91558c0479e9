"""Track how far a run has come, and compute which rows (packed sequences) each step trains on."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ...common.errors import UserError
from ...common.files import replace_text
from ...data.stream.order import Leg, plan_legs
from ..schedule import Schedules


class Progress(BaseModel, frozen=True):
    step: int = 0
    next_row: int = 0
    tokens: int = 0
    skipped_steps: int = 0
    bad_steps: int = 0  # the number of consecutive bad steps that end at `step`
    usual_loss: float | None = None  # an exponential moving average of the loss, without the bad steps
    averaged_steps: int = 0  # the number of steps in that average
    lowest_loss: float | None = None  # the lowest that average has been at this sequence length

    @property
    def last_good_step(self) -> int:
        return self.step - self.bad_steps


class Rollback(BaseModel, frozen=True):
    """The run went back from `from_step` to `to_step`. Its data continues at `next_row`, skipping the rows before."""

    from_step: int
    to_step: int
    next_row: int
    diagnosis: str


_ROLLBACKS = TypeAdapter(list[Rollback])


def read_rollbacks(path: Path) -> list[Rollback]:
    try:
        return _ROLLBACKS.validate_json(path.read_bytes()) if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is damaged. Restore it, or remove it to train on the skipped rows.") from error


def write_rollbacks(path: Path, rollbacks: list[Rollback]) -> None:
    replace_text(path, _ROLLBACKS.dump_json(rollbacks, indent=1).decode())


def legs_after(step: int, schedules: Schedules, earlier: Sequence[Leg] = (), row: int = 0) -> list[Leg]:
    """Plan the data order of the steps after `step`, which start at `row`."""
    count = schedules.phase_rows
    phases = ((phase.seq_len, count(phase, schedules.steps) - count(phase, step)) for phase in schedules.phases)
    return plan_legs([(seq_len, rows) for seq_len, rows in phases if rows], earlier, row)


def rows_of_step(step: int, schedules: Schedules, start: Progress, rollbacks: list[Rollback]) -> range:
    """Return the row indices of the global batch of `step`, which must come after `start`."""
    known_step, row = start.step, start.next_row
    for rollback in rollbacks:  # oldest first, so a later rollback overrides the ones that it undid
        if start.step <= rollback.to_step < step:
            known_step, row = rollback.to_step, rollback.next_row
        elif rollback.to_step < start.step:
            known_step, row = start.step, start.next_row
    shift = row - schedules.rows_through(known_step)
    return range(shift + schedules.rows_through(step - 1), shift + schedules.rows_through(step))
