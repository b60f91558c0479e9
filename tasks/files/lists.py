"""Read lists that a table holds in another form: as text in a cell, or as one column of 0 and 1 for each label."""

import ast
import re
from typing import Any

from ...data.readers.records import Record
from .cells import is_empty, is_placeholder

_BRACKETED = re.compile(r"""\s*(\[\s*((['"{\d-]|(?i:true|false)\b).*)?\]|\{['"].*\}|\(['"].*\))\s*""", re.DOTALL)
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|,\s*dtype=[^)]*|array(?=\()|[\w.+-]+|\S""")
_JSON_WORDS = {"null": "None", "true": "True", "false": "False"}
_YES, _NO = {"1", "1.0", "true", "yes", "x"}, {"0", "0.0", "false", "no"}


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
    """Return those of the columns that only say yes or no."""

    def says_yes_or_no(name: str) -> bool:
        cells = (row.fields.get(name) for row in rows)
        values = {str(cell).strip().lower() for cell in cells if not (is_empty(cell) or is_placeholder(cell))}
        return bool(values) and values <= _YES | _NO

    return list(filter(says_yes_or_no, names))


def with_indicated_labels(rows: list[Record], indicators: list[str], column: str) -> list[Record]:
    def labels(row: Record) -> object:
        cells = {name: str(row.fields.get(name) or "").strip() for name in indicators}
        placeholder = next(filter(is_placeholder, cells.values()), None)  # it makes the row's labels missing
        return placeholder or [name for name, cell in cells.items() if cell.lower() in _YES]

    return [row._replace(fields=row.fields | {column: labels(row)}) for row in rows]
