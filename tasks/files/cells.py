"""Read a cell of a task file as a text, a number or a label."""

import math
import re
import unicodedata
from typing import TYPE_CHECKING

from ...data.readers.records import MAX_DOCUMENT_CHARACTERS, TOO_LONG, Record, without_surrogates
from ..examples import Example, tagged

if TYPE_CHECKING:
    from .columns import Columns

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"NA|None|(?i:-?nan|null|#?n/a|<na>|\\n|#(ref|value|div/0|num|null)!|#name\?)")


def as_text(value: object) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"its text is a {type(value).__name__} (data.text=NAME selects another column)")
    text = "" if value is None else without_surrogates(str(value))
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise ValueError(TOO_LONG.removesuffix("."))
    return text


def as_number(value: object) -> float | None:
    written = unicodedata.normalize("NFKC", str(value)).strip()
    number = float(written.replace(",", ".")) if _NUMBER.fullmatch(written) else math.nan
    return number if math.isfinite(number) else None


def as_label(value: object) -> str:
    if is_empty(value):
        raise ValueError("it has no label")
    if isinstance(value, list | dict):
        raise ValueError("it has several labels (data.task=multilabel reads those)")
    label = as_text(str(value)).strip()
    if as_number(label) is not None:
        label = unicodedata.normalize("NFKC", label)
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # spreadsheets write 1 as 1.0


def is_empty(value: object) -> bool:
    return value is None or not str(value).strip() or value != value  # only NaN differs from itself


def is_placeholder(value: object) -> bool:
    """Check for what spreadsheets, databases and libraries write where a value is missing."""
    return isinstance(value, str) and bool(_PLACEHOLDER.fullmatch(value.strip()))


def read_inputs(row: Record, columns: "Columns") -> Example:
    pair = None if columns.pair is None else as_text(row.fields[columns.pair])
    return Example(as_text(row.fields[columns.text]), pair, location=row.location)


def read_words_or_inputs(row: Record, columns: "Columns") -> Example:
    words = row.fields[columns.text]
    return (
        tagged(list(map(as_text, words)), None, row.location) if isinstance(words, list) else read_inputs(row, columns)
    )
