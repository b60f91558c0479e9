"""Export stored rows to a spreadsheet for review, and import the reviewer's verdicts."""

from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import UserError
from ...common.files import new_file
from ...data.readers.records import Request
from ...tasks.examples import Example
from ...tasks.files.rows import read_rows
from ...tasks.files.sheets import unescaped, write_sheet
from ...tasks.kinds import get_kind
from ...tasks.kinds.kind import Kind
from ...tasks.models.spec import Spec
from ..store import Row, Store

_YES = {"yes", "y", "true", "1", "ok", "是"}
_NO = {"no", "n", "false", "0", "否"}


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
            kind.answer_field: row.target,
            **kind.inputs_of(Example(row.text, row.pair)),
            "predicted": row.prediction.get(kind.answer_field),
            "confidence": row.prediction["confidence"],
            "source": row.source,
        }
        for row in rows
    ]
    with new_file(out) as staging:
        staging.touch(mode=0o600)
        write_sheet(staging, sheet, "\t" if out.suffix.lower() == ".tsv" else ",")
    return len(rows)


def import_review(store: Store, task: str, spec: Spec, sheet: Path, encoding: str) -> Verdicts:
    """Import all verdicts, or none if a line is invalid. Texts come from the store, as spreadsheets alter them."""
    approved: dict[str, Any] = {}
    rejected: list[str] = []
    edited: list[str] = []
    kind = get_kind(spec.kind)
    field = kind.answer_field
    lines = read_rows(str(sheet), Request(encoding, lambda cell: cell.lower() == "approved"), labelled=True, split="")
    for location, written, _ in lines:
        cells = {name.lower(): str(value).strip() for name, value in written.items()}
        try:
            if not cells.keys() >= {"id", "approved", field}:
                raise UserError(f"It needs the columns id, approved and {field}, as `bertforge review` writes them.")
            row, verdict = store.row(cells["id"].lower()), cells["approved"].lower()
            if row is None or row.task != task:
                raise UserError(f"The task {task} has no row with this id. Check --state and --task.")
            if verdict in _YES:
                approved[row.id] = _target(unescaped(cells[field]), row, kind, spec)
                edited += [location] * _is_edited(cells, row, kind)
            elif verdict in _NO:
                rejected.append(row.id)
            elif verdict:
                raise UserError("Write yes or no under approved, or leave it empty.")
        except UserError as error:
            raise UserError(f"{sheet}, {location}: {error} Nothing was imported.") from error
    store.review(approved, rejected)
    return Verdicts(len(approved), len(rejected), len(lines) - len(approved) - len(rejected), edited)


def _is_edited(cells: dict[str, str], row: Row, kind: Kind) -> bool:
    stored = kind.inputs_of(Example(row.text, row.pair))
    return any(unescaped(cells.get(name, text)).split() != text.split() for name, text in stored.items())


def _target(cell: str, row: Row, kind: Kind, spec: Spec) -> Any:
    try:
        target = kind.parse_cell(cell)
    except ValueError as error:
        raise UserError(f"Cannot read its {kind.answer_field} ({error}).") from error
    kind.correct(Example(row.text, row.pair), target, spec)
    return target
