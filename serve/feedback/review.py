"""Export stored rows to a spreadsheet for review, and import the reviewer's verdicts."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import UserError
from ...data.readers.records import Record, Request
from ...tasks.files.rows import read_rows
from ...tasks.files.sheets import save_sheet, unescaped
from ...tasks.kinds import get_kind
from ...tasks.kinds.kind import Kind
from ...tasks.models.spec import Spec
from ..store import Row, Store
from .corrections import input_of

YES = {"yes", "y", "true", "1", "ok", "是"}
NO = {"no", "n", "false", "0", "否"}


class Verdicts(NamedTuple):
    approved: int
    rejected: int
    waiting: int
    edited: list[str]  # the lines of approved rows whose text differs from the stored text


def export_for_review(store: Store, task: str, spec: Spec, count: int, out: Path) -> int:
    if out.exists():
        raise UserError(f"{out} already exists, and may hold a review. Name a new file.")
    rows, kind = store.waiting(task, count), get_kind(spec.kind)
    if not rows:
        raise UserError(f"No rows of {task} await review. Rows come from POST /feedback and `serve --sample`.")
    sheet = [
        {
            "id": row.id,
            "approved": "",
            **{name: kind.fields_of(row.target).get(name) for name in (kind.answer_field, *kind.further_answers)},
            **kind.inputs_of(input_of(row)),
            "predicted": row.prediction.get(kind.answer_field),
            "confidence": row.prediction["confidence"],
            "source": row.source,
        }
        for row in rows
    ]
    save_sheet(out, sheet, private=True)
    return len(rows)


def read_sheet(sheet: Path, encoding: str) -> list[Record]:
    """Return the lines of a reviewed sheet, with its cells as texts and its column names in lower case."""
    request = Request(encoding, lambda cell: cell.strip().lower() in ("approved", "cluster"))
    return [
        line._replace(
            fields={
                name.strip().lower(): "" if cell is None else str(cell).strip() for name, cell in line.fields.items()
            }
        )
        for line in read_rows(str(sheet), request, labelled=True, split="")
    ]


def import_review(store: Store, task: str, spec: Spec, sheet: Path, lines: list[Record]) -> Verdicts:
    """Import all verdicts, or none if a line is invalid. Texts come from the store, as spreadsheets alter them."""
    approved: dict[str, Any] = {}
    rejected: list[str] = []
    edited: list[str] = []
    kind = get_kind(spec.kind)
    field = kind.answer_field
    for location, cells, _ in lines:
        try:
            if not cells.keys() >= {"id", "approved", field}:
                raise UserError(f"It needs the columns id, approved and {field}, as `bertforge review` writes them.")
            row, verdict = store.row(cells["id"].lower()), cells["approved"].lower()
            if row is None or row.task != task:
                raise UserError(f"The task {task} has no row with this id. Check --state and --task.")
            if verdict in YES:
                approved[row.id] = _target(cells, row, kind, spec)
                edited += [location] * _is_edited(cells, row, kind)
            elif verdict in NO:
                rejected.append(row.id)
            elif verdict:
                raise UserError("Write yes or no under approved, or leave it empty.")
        except UserError as error:
            raise UserError(f"{sheet}, {location}: {error} Nothing was imported.") from error
    store.review(approved, rejected)
    return Verdicts(len(approved), len(rejected), len(lines) - len(approved) - len(rejected), edited)


def _is_edited(cells: dict[str, str], row: Row, kind: Kind) -> bool:
    stored = kind.inputs_of(input_of(row))
    return any(unescaped(cells.get(name, text)).split() != text.split() for name, text in stored.items())


def _target(cells: dict[str, str], row: Row, kind: Kind, spec: Spec) -> Any:
    """An empty cell of a further answer means that it is unknown."""
    parsers = {kind.answer_field: kind.parse_cell} | {
        name: json.loads for name in kind.further_answers if cells.get(name)
    }
    answers = {}
    for name, parse in parsers.items():
        try:
            answers[name] = parse(unescaped(cells[name]))
        except (ValueError, RecursionError) as error:
            raise UserError(f"Cannot read its {name} ({error}).") from error
    target = kind.answer_in(answers)
    kind.correct(input_of(row), target, spec)
    return target
