"""Write CSV or TSV files for spreadsheets, escaping text that would be run as a formula."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...common.files import new_file

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_sheet(path: Path, rows: Sequence[dict[str, Any]], separator: str = ",") -> None:
    # Without the byte-order mark, Excel garbles non-ASCII text.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        # Quote all text: a spreadsheet that splits at semicolons could otherwise find a formula after one.
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([rows[0]] if rows else [])
        writer.writerows(map(_cell, row.values()) for row in rows)


def save_sheet(path: Path, rows: Sequence[dict[str, Any]], private: bool = False) -> None:
    """Write a new file, whole or not at all. Only its owner can read a private one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_file(path) as staging:
        staging.touch(mode=0o600 if private else 0o666)
        write_sheet(staging, rows, "\t" if path.suffix.lower() == ".tsv" else ",")


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = value.replace("\0", " ")  # with NUL bytes, the file may be mistaken for UTF-16
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
