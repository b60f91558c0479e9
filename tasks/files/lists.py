"""Read lists that a table holds in another form: as text in a cell, or as one column of 0 and 1 for each label."""

import ast
import re
from typing import Any

from ...data.readers.records import Record
from .cells import is_empty

_BRACKETED = re.compile(r"""\s*(\[\s*(['"{\d-].*)?\]|\{['"].*\}|\(['"].*\))\s*""", re.DOTALL)
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|,\s*dtype=[^)]*|array(?=\()|[\w.+-]+|\S""")
_JSON_WORDS = {"null": "None", "true": "True", "false": "False"}
_YES, _NO = {"1", "1.0", "true", "yes", "x"}, {"0", "0.0", "false", "no", ""}


def with_lists(rows: list[Record], column: str, of_words: bool = False) -> list[Record]:
    """Parse a column if each of its cells is a list or an object, as JSON, pandas or NumPy print them."""
    cells = [cell for row in rows if not is_empty(cell := row.fields.get(column))]
    if not all(isinstance(cell, str) and _BRACKETED.fullmatch(cell) for cell in cells):
        return rows
    parsed = []
    for row in rows:
        if isinstance(cell := row.fields.get(column), str) and cell.strip():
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
    """Return those of the columns that only say yes or no, and say yes at least once."""
    values = {name: {str(row.fields.get(name) or "").strip().lower() for row in rows} for name in names}
    return [name for name in names if values[name] <= _YES | _NO and values[name] & _YES]


def with_indicated_labels(rows: list[Record], indicators: list[str], column: str) -> list[Record]:
    def labels(row: Record) -> list[str]:
        return [name for name in indicators if str(row.fields.get(name)).strip().lower() in _YES]

    return [row._replace(fields=row.fields | {column: labels(row)}) for row in rows]
