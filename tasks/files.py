"""From a task file to its examples. No row is dropped: one that cannot be used is an error."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ..data.errors import UserError
from ..data.records import MAX_DOCUMENT_CHARACTERS, TOO_LONG, text_of
from .columns import AMOUNTS, Columns, find_columns, folded, is_id, is_name
from .examples import OUTSIDE, Answer, Example, TaskFile, as_bio, located, marks_entities, tagged
from .rows import Row, read_rows
from .settings import FileSettings, Kind

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_TOTALS = ("total", "totals", "sum", "average", "mean", "合计", "总计")
_WRITTEN_OUT = re.compile(r"""\s*(\[(['"{].*|\d[\d,\s]*)\]|\{['"].*\})\s*$""", re.DOTALL)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_task(name: str, asked: FileSettings, labelled: bool = True, split: str = "train") -> TaskFile:
    """`split` is for a data set of the Hub."""
    try:
        rows = read_rows(name, asked.encoding, partial(is_name, asked=asked), labelled, split)
    except UserError as error:
        raise UserError(str(error).replace("with --encoding", "with data.encoding=NAME")) from error
    if not rows:
        raise UserError(f"{name} has no rows.")
    columns = find_columns(name, rows, asked, labelled)
    kind = (asked.task or _kind(name, rows, columns.label)) if columns.label else None
    examples, id_column = [], next((column for column in rows[0].cells if is_id(column)), None)
    for row in rows:
        try:
            given_id = None if id_column is None else str(row.cells.get(id_column, ""))
            examples.append(replace(_example(row, columns, kind), id=given_id))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            problem = str(error) if type(error) is ValueError else f"not laid out as {kind} needs ({error!r})"
            raise UserError(f"{name}, {row.place}: {problem}. Mend or remove it.") from error
    roles = ", ".join(f"{role}: {column}" for role, column in columns._asdict().items() if column)
    notes = [f"{name}: {len(examples):,} rows{f' for {kind}' if kind else ''} from {rows[0].place} ({roles})."]
    empty = [row for row, one in zip(rows, examples, strict=True) if not (one.text + (one.pair or "")).strip()]
    if len(empty) == len(rows):
        raise UserError(f"In {name}, the column {columns.text} is empty. Name another with data.text=NAME.")
    if kind and (place := _place_of_totals(empty, examples, kind)):
        raise UserError(f"{name}, {place}: a row of totals is no example. Remove it.")
    if empty:
        notes.append(f"{len(empty):,} rows have no text, such as {empty[0].place}, and are kept.")
    if kind == "classification":
        examples = _with_one_spelling(examples, notes)
    elif kind == "regression":
        _require_plain_commas(name, rows, str(columns.label))
    elif kind == "tagging":
        examples = _with_bio_tags(name, examples)
    elif kind == "qa":
        notes += _notes_on_answers(rows, examples, columns)
    return TaskFile(kind, examples, notes, rows[0].classes.get(columns.label or "", ()))


def _place_of_totals(empty: list[Row], examples: list[Example], kind: Kind) -> str | None:
    """Such a row has no text; or it has "Total" as its text, and a sum that is no other row's class."""
    if empty and any(folded(str(cell)) in _TOTALS for cell in empty[-1].cells.values()):
        return empty[-1].place
    *others, last = examples
    summed = kind == "classification" and folded(last.text) in _TOTALS and _number(last.label)
    return last.place if summed and all(last.label != one.label for one in others) else None


def _notes_on_answers(rows: list[Row], examples: list[Example], columns: Columns) -> Iterator[str]:
    if moved := sum(map(partial(_moved, columns), rows, examples)):
        yield f"{moved:,} answers are not at their answer_start, and are taken from the nearest place."
    if lost := sum(answer.start is None for example in examples for answer in example.answers or ()):
        yield f"{lost:,} answers are not in their context at all."


def _with_bio_tags(name: str, examples: list[Example]) -> list[Example]:
    counts = Counter(tag for example in examples for tag in example.tags or ())
    if all(map(str.isdecimal, counts)):
        raise UserError(f"The tags of {name} are numbers, which mark no entities. Give names, such as B-PER and O.")
    spelling = {tag: usual[0].upper() + usual[1:] for tag, usual in _commonest_spellings(counts).items()}
    odd = {tag for tag in counts if not marks_entities([spelling[tag]])}
    if 2 * len(odd) > len(counts.keys() - {OUTSIDE}):  # parts of speech, say
        return examples
    for example in examples:
        if stray := odd.intersection(example.tags or ()):
            raise UserError(f"{name}, {example.place}: the tag {min(stray)} is neither O nor such as B-PER. Mend it.")
    return [replace(one, tags=tuple(as_bio(spelling[tag]) for tag in one.tags or ())) for one in examples]


def _kind(name: str, rows: list[Row], column: str) -> Kind:
    values = [value for row in rows if (value := row.cells.get(column)) is not None and str(value).strip()]
    if folded(column) in ("answer", "answers") and any("context" in folded(other) for other in rows[0].cells):
        return "qa"
    if values and isinstance(values[0], list):
        return "tagging"
    if all(marks_entities(str(value).split()) for value in values) and any(str(value).split()[1:] for value in values):
        return "tagging"
    numbers = [number for value in values if (number := _number(value)) is not None]
    if not all(map(float.is_integer, numbers)) and 2 * len(numbers) > len(values):
        return "regression"
    if numbers and len(numbers) == len(values) and folded(column) in AMOUNTS and len(set(numbers)) > 2:
        raise UserError(
            f"In {name}, the whole numbers in {column} may be classes or amounts. "
            "Say which, with data.task=classification or data.task=regression."
        )
    return "classification"


def _require_plain_commas(name: str, rows: list[Row], column: str) -> None:
    """4,750 may be either, unless another value such as 0,500 or 3,5 shows that the commas are decimal."""
    with_comma = {row.place: value for row in rows if "," in (value := str(row.cells[column]).strip())}
    if with_comma and all(map(_THOUSANDS.fullmatch, with_comma.values())):
        place, value = next(iter(with_comma.items()))
        raise UserError(
            f"{name}, {place}: {value} may have a decimal comma or a thousands separator. Use a point, or none."
        )


def _example(row: Row, columns: Columns, kind: Kind | None) -> Example:
    for column in filter(None, columns):
        if column not in row.cells:
            raise ValueError(f"it has no {column}")
    text, target = row.cells[columns.text], row.cells.get(columns.label or "")
    if isinstance(target, str) and _WRITTEN_OUT.match(target):
        raise ValueError("its label is a list or an object written as text, so save the table as JSON Lines or Parquet")
    if kind == "tagging" or (isinstance(text, list) and kind is None):
        words = list(map(_text, text)) if isinstance(text, list) else _text(text).split()
        tags = None if kind is None else list(map(_label, target.split() if isinstance(target, str) else target or ()))
        if tags is not None and len(tags) != len(words):
            raise ValueError(f"it has {len(words)} words and {len(tags)} tags")
        return tagged(words, tags, row.place)
    pair = None if columns.pair is None else _text(row.cells[columns.pair])
    example = Example(_text(text), pair, place=row.place)
    if kind == "qa":
        if pair is None:
            raise ValueError("a question needs a context, which data.pair=NAME names")
        answers = (located(answer, pair, start) for answer, start in _answers(row, columns))
        return replace(example, answers=tuple(answers))
    if kind == "regression":
        if (number := _number(target)) is None:
            raise ValueError(f"{str(target)[:40]!r} is not a number")
        return replace(example, label=number)
    return replace(example, label=_label(target)) if kind else example


def _text(value: object) -> str:
    text = text_of(str(value) if isinstance(value, int | float) else value, "")
    if not isinstance(text, str):
        raise ValueError(f"its text is a {type(value).__name__}, and data.text=NAME names another column")
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise ValueError(TOO_LONG.removesuffix("."))
    return text


def _number(value: object) -> float | None:
    written = unicodedata.normalize("NFKC", str(value)).strip()
    number = float(written.replace(",", ".")) if _NUMBER.fullmatch(written) else math.nan
    return number if math.isfinite(number) else None


def _label(value: object) -> str:
    if value is None or not str(value).strip() or value != value:  # the last is NaN
        raise ValueError("it has no label")
    if isinstance(value, list | dict):
        raise ValueError("it has several labels, and a class is one")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", _text(str(value)).strip())  # spreadsheets write 1 as 1.0


def _answers(row: Row, columns: Columns) -> list[Answer]:
    """In SQuAD's layout, that of `datasets`, or one answer in a cell."""
    given: Any = row.cells[columns.label or ""]
    if isinstance(given, dict):
        texts = given["text"] if isinstance(given["text"], list) else [given["text"]]
        starts = given.get("answer_start", [None] * len(texts))
        found = list(zip(texts, starts if isinstance(starts, list) else [starts], strict=True))
    elif isinstance(given, list):
        found = [(one["text"], one.get("answer_start")) if isinstance(one, dict) else (one, None) for one in given]
    else:
        found = [(given, row.cells.get("answer_start"))]
    return [
        Answer(_text(text), None if (number := _number(start)) is None else max(0, int(number)))
        for text, start in found
        if _text(text).strip()
    ]


def _moved(columns: Columns, row: Row, example: Example) -> int:
    context = example.pair or ""
    given = (answer for answer in _answers(row, columns) if answer.start is not None)
    return sum(text in context and not context.startswith(text, start) for text, start in given)


def _with_one_spelling(examples: list[Example], notes: list[str]) -> list[Example]:
    spelling = _commonest_spellings(Counter(str(example.label) for example in examples))
    if rarer := sorted(spelling.keys() - spelling.values()):
        notes.append("Read as the same label: " + ", ".join(f"{spelling[one]} and {one}" for one in rarer[:5]) + ".")
    return [replace(example, label=spelling[str(example.label)]) for example in examples]


def _commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """Labels that differ only in case are one."""
    commonest = {label.casefold(): label for label, _ in reversed(counts.most_common())}
    return {label: commonest[label.casefold()] for label in counts}
