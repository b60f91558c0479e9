"""Stored rows go out to a spreadsheet, and come back with a verdict."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from ..data.errors import UserError
from ..data.files import new_file
from ..tasks.examples import Example
from ..tasks.rows import read_rows
from ..tasks.sheets import inputs_of, unescaped, write_sheet
from ..tasks.spec import Spec
from .corrections import FIELDS, labelled, target_of
from .store import Row, Store

_YES = {"yes", "y", "true", "1", "ok", "是"}
_NO = {"no", "n", "false", "0", "否"}


class Verdicts(NamedTuple):
    approved: int
    rejected: int
    waiting: int
    edited: list[str]  # the places of approved rows whose text is not the stored one


def export_for_review(store: Store, task: str, spec: Spec, count: int, out: Path) -> int:
    if out.exists():
        raise UserError(f"{out} already exists, and may hold a review. Name a new file.")
    rows = store.waiting(task, count)
    if not rows:
        raise UserError(f"No rows of {task} wait for a review. They come from POST /feedback and `serve --sample`.")
    sheet = [
        {
            "id": row.id,
            "approved": "",
            FIELDS[spec.kind]: row.target,
            **inputs_of(Example(row.text, row.pair), spec.kind),
            "predicted": target_of(row.prediction, spec.kind),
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
    """All or nothing. Texts come from the store, since spreadsheets alter them."""
    approved: dict[str, Any] = {}
    rejected: list[str] = []
    edited: list[str] = []
    field = FIELDS[spec.kind]
    lines = read_rows(str(sheet), encoding, lambda cell: cell.lower() == "approved", labelled=True, split="")
    for place, written, _ in lines:
        cells = {name.lower(): str(value).strip() for name, value in written.items()}
        try:
            if not cells.keys() >= {"id", "approved", field}:
                raise UserError(f"It needs the columns id, approved and {field}, as `bertforge review` writes them.")
            row, verdict = store.row(cells["id"].lower()), cells["approved"].lower()
            if row is None or row.task != task:
                raise UserError(f"The task {task} has no row with this id. Check --state and --task.")
            if verdict in _YES:
                approved[row.id] = _target(unescaped(cells[field]), row, spec)
                edited += [place] * _is_edited(cells, row, spec)
            elif verdict in _NO:
                rejected.append(row.id)
            elif verdict:
                raise UserError("Write yes or no under approved, or leave it empty.")
        except UserError as error:
            raise UserError(f"{sheet}, {place}: {error} Nothing was taken in.") from error
    store.review(approved, rejected)
    return Verdicts(len(approved), len(rejected), len(lines) - len(approved) - len(rejected), edited)


def _is_edited(cells: dict[str, str], row: Row, spec: Spec) -> bool:
    stored = inputs_of(Example(row.text, row.pair), spec.kind)
    return any(unescaped(cells.get(name, text)).split() != text.split() for name, text in stored.items())


def _target(cell: str, row: Row, spec: Spec) -> Any:
    try:
        target: Any = float(cell.replace(",", ".")) if spec.kind == "regression" else cell
        target = json.loads(cell or "[]") if spec.kind == "tagging" else target
    except ValueError as error:
        raise UserError(f"Cannot read its {FIELDS[spec.kind]} ({error}).") from error
    labelled(Example(row.text, row.pair), target, spec)
    return target
