"""Turn a task file into examples. No row is dropped: one that cannot be used is an error."""

import re
from dataclasses import replace

from ...common.console import warn
from ...common.errors import UserError
from ...data.readers.records import Record, Request
from ...data.readers.remote import without_secrets
from ..examples import Example, TaskFile, tagged
from ..kinds import KIND_NAMES, get_kind
from ..settings import FileSettings
from .cells import as_text, read_inputs
from .columns import TOTALS, Columns, Table, find_columns, folded, is_id, name_matcher
from .rows import read_rows

_SERIALIZED_LIST_OR_DICT = re.compile(r"""\s*(\[(['"{].*|\d[\d,\s]*)\]|\{['"].*\})\s*$""", re.DOTALL)


def read_task(name: str, settings: FileSettings, labelled: bool = True, split: str = "train") -> TaskFile:
    """Read a task file, and print which columns were used. `split` applies only to a Hub data set."""
    rows = read_rows(name, Request(settings.encoding, name_matcher(settings)), labelled, split)
    name = without_secrets(name)
    if not rows:
        raise UserError(f"{name} has no rows.")
    columns = find_columns(name, rows, settings, labelled)
    table, examples = Table(name, rows, columns), []
    recognised = (kind for kind in KIND_NAMES if get_kind(kind).recognises(table))
    kind = (settings.task or next(recognised)) if labelled else None
    id_column = next(filter(is_id, rows[0].fields), None)
    for row in rows:
        try:
            given_id = None if id_column is None else str(row.fields.get(id_column, ""))
            examples.append(replace(_example(row, columns, kind), id=given_id))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            problem = str(error) if type(error) is ValueError else f"not laid out as {kind} needs ({error!r})"
            raise UserError(f"{name}, {row.location}: {problem}. Fix or remove it.") from error
    empty = [row for row, one in zip(rows, examples, strict=True) if not (one.text + (one.pair or "")).strip()]
    if len(empty) == len(rows):
        raise UserError(f"In {name}, the column {columns.text} is empty. Name another with data.text=NAME.")
    if kind and empty and any(folded(str(cell)) in TOTALS for cell in empty[-1].fields.values()):
        raise UserError(f"{name}, {empty[-1].location}: a row of totals is not an example. Remove it.")
    roles = ", ".join(f"{role}: {column}" for role, column in columns._asdict().items() if column)
    warn(f"{name}: {len(examples):,} rows{f' for {kind}' if kind else ''} from {rows[0].location} ({roles}).")
    if empty:
        warn(f"{len(empty):,} rows have no text, such as {empty[0].location}, and are kept.")
    examples = get_kind(kind).check_examples(table, examples) if kind else examples
    return TaskFile(kind, examples, rows[0].classes.get(table.label, ()))


def _example(row: Record, columns: Columns, kind: str | None) -> Example:
    if missing := [column for column in columns if column and column not in row.fields]:
        raise ValueError(f"it has no {missing[0]}")
    text, label = row.fields[columns.text], row.fields.get(columns.label)
    if isinstance(label, str) and _SERIALIZED_LIST_OR_DICT.match(label):
        raise ValueError("its label is a list or an object written as text, so save the table as JSON Lines or Parquet")
    if kind:
        return get_kind(kind).read_example(row, columns)
    return tagged(list(map(as_text, text)), None, row.location) if isinstance(text, list) else read_inputs(row, columns)
