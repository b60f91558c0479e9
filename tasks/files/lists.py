"""Read lists that a table holds in another form: as text in a cell, or as one column of 0 and 1 for each label."""

import ast
import re
from typing import Any

from ...common.errors import UserError
from ...data.readers.records import Record
from .cells import as_number, is_empty, is_placeholder

_BRACKETED = re.compile(r"""\s*(\[\s*((['"{\d-]|(?i:true|false)\b).*)?\]|\{['"].*\}|\(['"].*\))\s*""", re.DOTALL)
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|,\s*dtype=[^)]*|array(?=\()|[\w.+-]+|\S""")
_JSON_WORDS = {"null": "None", "true": "True", "false": "False"}
_FLAGS = {**dict.fromkeys((1, "true", "yes", "x", "是"), True), **dict.fromkeys((0, "false", "no", "否"), False)}


def with_lists(rows: list[Record], column: str, of_words: bool = False) -> list[Record]:
    """Parse a column if each of its cells is a list or an object, as JSON, pandas or NumPy print them."""
    cells = [cell for row in rows if not is_empty(cell := row.fields.get(column)) and not is_placeholder(cell)]
    if not all(isinstance(cell, str) and _BRACKETED.fullmatch(cell) for cell in cells):
        return rows
    parsed = []
    for row in rows:
        if isinstance(cell := row.fields.get(column), str) and cell.strip() and not is_placeholder(cell):
            value = parse_list(cell)
            if of_words and not (isinstance(value, list) and all(isinstance(word, str) for word in value)):
                return rows
            row = row._replace(fields=row.fields | {column: cell if value is None else value})
        parsed.append(row)
    return parsed


def is_unparsed_list(cell: object) -> bool:
    return isinstance(cell, str) and bool(_BRACKETED.fullmatch(cell)) and bool(re.match(r"""\s*.\s*['"{]""", cell))


def parse_list(cell: str) -> Any:
    """Return a list, an object or None. NumPy prints no commas, and Python would join ['a' 'b'] into one."""
    source, after_value = [], False
    for token in _TOKEN.findall(cell):
        if token == "...":  # NumPy has left out the middle
            return None
        if token != "array" and not (token[0] == "," and token[1:]):
            source.append("," * (after_value and token not in ",:)]}") + _JSON_WORDS.get(token, token))
            after_value = token not in ",:([{"
    try:
        value = ast.literal_eval("".join(source))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    return list(value) if isinstance(value, tuple) else value if isinstance(value, list | dict) else None


def indicator_columns(rows: list[Record], names: list[str]) -> list[str]:
    """Return those of the columns that say yes or no, apart from a few faulty cells."""

    def says_yes_or_no(name: str) -> bool:
        cells = [cell for row in rows if not (is_empty(cell := row.fields.get(name)) or is_placeholder(cell))]
        return sum(_as_flag(cell) is not None for cell in cells) > 0.9 * len(cells)

    return list(filter(says_yes_or_no, names))


def with_indicated_labels(name: str, rows: list[Record], indicators: list[str], column: str) -> list[Record]:
    def labels(row: Record) -> object:
        cells = {label: cell for label in indicators if not is_empty(cell := row.fields.get(label))}
        for label, cell in cells.items():
            if is_placeholder(cell):  # the row's labels are then missing
                return cell
            if _as_flag(cell) is None:
                raise UserError(f"{name}, {row.location}: its {label}, {str(cell)[:40]!r}, is neither 0 nor 1. Fix it.")
        return [label for label, cell in cells.items() if _as_flag(cell)]

    return [row._replace(fields=row.fields | {column: labels(row)}) for row in rows]


def _as_flag(cell: object) -> bool | None:
    return _FLAGS.get(str(cell).strip().lower() if (number := as_number(cell)) is None else number)
