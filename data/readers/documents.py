"""Read documents from any input, and count those that were empty or skipped."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Self

from pydantic import BaseModel

from ...common.errors import UserError
from ..settings import Source
from .inputs import HubShard, Input, read_records
from .records import (
    BLANK_ROW,
    MAX_DOCUMENT_CHARACTERS,
    TOO_LONG,
    Fault,
    Lines,
    Record,
    Request,
    read_lines,
    without_surrogates,
)

FAULTS_SHOWN = 5
TEXT_COLUMNS = "text content contents body document article passage paragraph sentence 文本 内容 正文".split()  # noqa: SIM905


class ReadCounts(BaseModel):
    empty: int = 0
    skipped: int = 0
    faults: list[str] = []  # the messages of the first few skipped documents

    def add(self, other: Self) -> None:
        self.empty += other.empty
        self.skipped += other.skipped
        self.faults = (self.faults + other.faults)[:FAULTS_SHOWN]


def read_documents(inputs: Iterable[Input], source: Source, read_counts: ReadCounts) -> Iterator[str]:
    """Yield every document that is not empty, in order."""
    text_field = source.text_field
    names = [text_field.strip().lower()] if text_field else TEXT_COLUMNS
    request = Request(source.encoding, lambda name: name.lower() in names, partial(_text_column, text_field))
    for found in inputs:
        for location, fields, _ in _records(found, source, request):
            text = _text_in(fields, text_field)
            if isinstance(text, Fault) or len(text) > MAX_DOCUMENT_CHARACTERS:
                name = found.name if isinstance(found, HubShard) else found.path
                fault = f"{name}, {location}: {text.problem if isinstance(text, Fault) else TOO_LONG}"
                if not source.skip_bad:
                    raise UserError(f"{fault} --skip-bad skips such documents, and counts them.")
                read_counts.add(ReadCounts(skipped=1, faults=[fault]))
            elif text := text.strip():
                yield without_surrogates(text).replace("\r\n", "\n")
            else:
                read_counts.empty += 1


def no_text(source: Source, read_counts: ReadCounts) -> UserError:
    faults = read_counts.faults
    why = f"Every document was skipped, beginning with {faults[0]}" if faults else "Name files that contain text."
    return UserError(f"There is no text in {', '.join(map(str, source.inputs))}. {why}")


def _records(found: Input, source: Source, request: Request) -> Iterator[Record]:
    if isinstance(found, HubShard):
        try:
            yield from (Record(f"row {number}", row) for number, row in enumerate(found.rows, start=1))
        except Exception as error:  # the Hub's client and each format's library raise their own types
            raise UserError(f"Reading {found.name} failed: {error}. Rerun the command to resume.") from error
    elif found.format == "text" and source.text_unit != "line":
        blocks = _join_lines(read_lines(found.path, source.encoding), source.text_unit == "block")
        yield from (Record(f"line {number}", text) for number, text in blocks)
    else:
        yield from read_records(found.path, found.format, request)


def _join_lines(numbered: Lines, blank_line_ends: bool) -> Lines:
    pending: list[str] = []
    first, size, is_bad = 1, 0, False
    for number, line in chain(numbered, [(0, "")]):  # line number 0 marks the end of the file
        if not number or (blank_line_ends and isinstance(line, str) and not line.strip()):
            if not is_bad and (pending or not blank_line_ends):
                yield first, "".join(pending)
            pending, first, size, is_bad = [], number + 1, 0, False
        elif is_bad:
            continue
        elif isinstance(line, Fault) or (size := size + len(line)) > MAX_DOCUMENT_CHARACTERS:
            is_bad = True
            yield (number, line) if isinstance(line, Fault) else (first, Fault(TOO_LONG))
        else:
            pending.append(line)


def _text_column(text_field: str | None, names: list[str]) -> str | Fault:
    """Pick the requested column, or else the one with a usual name for text, ignoring case."""
    if text_field is not None and names.count(text_field) == 1:
        return text_field
    for wanted in [[text_field.strip().lower()]] if text_field else [TEXT_COLUMNS[:1], TEXT_COLUMNS]:
        if found := [name for name in names if name.strip().lower() in wanted]:
            return Fault(f"any of {found} may hold the text. Name one with --text-field.") if found[1:] else found[0]
    shown = [name[:40] for name in names[:20]]
    return Fault(f'no "{text_field or "text"}" field among {shown}. Name the right one with --text-field.')


def _text_in(fields: object, text_field: str | None) -> str | Fault:
    if fields is BLANK_ROW:
        return ""
    if isinstance(fields, str | Fault):
        return fields
    if not isinstance(fields, dict):
        return Fault('not an object such as {"text": "..."}.')
    column = (text_field or "text") if (text_field or "text") in fields else _text_column(text_field, list(fields))
    if isinstance(text := column if isinstance(column, Fault) else fields[column], str | Fault | None):
        return text or ""
    return Fault(f'"{column}" holds {type(text).__name__}, not a string. Name another field with --text-field.')
