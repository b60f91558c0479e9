"""Cut plain text, Markdown, source code, FASTA and WikiExtractor's output into documents."""

import html
import math
import re
from collections.abc import Callable, Iterator
from itertools import chain

from ..settings import TextUnit
from .inputs import File
from .json_files import read_json
from .layout import HEAD_CHARACTERS, Layout, Unit, find_layout
from .records import (
    MAX_DOCUMENT_CHARACTERS,
    TOO_LONG,
    Fault,
    FilePath,
    Lines,
    Record,
    Request,
    format_suffix,
    read_lines,
)
from .tables import is_saved_sheet, table_records
from .wrapping import ENDS_A_SENTENCE, unwrapped

EACH_RECORD = "each record"
_DESCRIPTIONS: dict[Unit, str] = {
    "line": "each line",
    "block": "the text between blank lines",
    "section": "the text between two or more blank lines",
    "passage": "the file, cut into passages if it is long",
    "file": "the whole file",
}
_BLANK_LINES: dict[Unit, int] = {"block": 1, "section": 2}
_SHORTEST_CUT: dict[Unit, int] = {"passage": 500, "section": 5_000}
_BOUNDARY = ""  # stands for a line that ends any document; no line of a file is this short
_DOC_TAG = re.compile(r"</?doc( .*)?>\s*$")
_FASTA = re.compile(r">.*\n[A-Za-z]{40,}\n")
_PASSAGE_CHARACTERS = 250_000


def read_text_file(path: FilePath, file: File, unit: TextUnit, request: Request) -> tuple[str, Iterator[Record]]:
    """Return what is taken as a document, in words, and the documents."""
    lines, head, size = read_lines(path, request.encoding), [], 0
    while size < HEAD_CHARACTERS and (entry := next(lines, None)):
        head.append(entry)
        size += len(entry[1])
    lines, texts = chain(head, lines), [line for _, line in head if isinstance(line, str)]
    first = next(filter(str.strip, texts), "")

    if file.format == "fasta" or (file.format == "text" and unit == "auto" and _FASTA.match("".join(texts[:3]))):
        sequences = ((number, _BOUNDARY if line[0] == ">" else line) for number, line in lines)
        records = _records(_join(sequences, "passage", _length(file, "passage")))
        return "each sequence", (_edited(record, lambda text: "".join(text.split())) for record in records)
    if file.format == "text" and _DOC_TAG.match(first):
        lines = ((number, _without_markup(line, unit)) for number, line in lines)
        if unit == "auto":
            return "each <doc> element", _records(_join(lines, "file"))
    if unit != "auto":
        return _DESCRIPTIONS[unit], _records(lines if unit == "line" else _join(lines, unit))
    if file.format == "text":
        if not format_suffix(path) and first.startswith('{"id"'):  # from WikiExtractor's --json
            return EACH_RECORD, read_json(path, request)
        if is_saved_sheet(path, request):
            return EACH_RECORD, table_records(lines, path, request, "\t")
        layout = find_layout(path, texts, one_of_many=file.peers == "many")
    else:
        layout = Layout("file" if file.format == "code" else "passage")
    records = _records(lines if layout.unit == "line" else _join(lines, layout.unit, _length(file, layout.unit)))
    if not layout.width:
        return _DESCRIPTIONS[layout.unit], records
    joined = (_edited(record, lambda text: unwrapped(text, layout.width)) for record in records)
    return f"{_DESCRIPTIONS[layout.unit]}, with its wrapped lines joined", joined


def _length(file: File, unit: Unit) -> int:
    """Return the length from which a document is cut. The only file of an input must give some to hold out."""
    if file.peers != "none" or unit not in _SHORTEST_CUT:
        return _PASSAGE_CHARACTERS
    return min(max(file.size // 40, _SHORTEST_CUT[unit]), _PASSAGE_CHARACTERS // 10)


def _without_markup(line: str | Fault, unit: TextUnit) -> str | Fault:
    if isinstance(line, Fault):
        return line
    return ("\n" if unit == "file" else _BOUNDARY) if _DOC_TAG.match(line) else html.unescape(line)


def _records(documents: Lines) -> Iterator[Record]:
    return (Record(f"line {number}", text) for number, text in documents)


def _edited(record: Record, edit: Callable[[str], str]) -> Record:
    return record if isinstance(record.fields, Fault) else record._replace(fields=edit(record.fields))


def _join(numbered: Lines, unit: Unit, length: float = math.inf) -> Lines:
    """Join lines into documents. Past `length` characters, one that is not a whole file ends at the next good place."""
    pending: list[str] = []
    first = size = blanks = 0
    is_bad = False
    for number, line in chain(numbered, [(0, _BOUNDARY)]):
        is_blank = isinstance(line, str) and not line.strip()
        if line == _BOUNDARY or (size and not is_blank and _ends(unit, blanks, size / length, pending, line)):
            if pending and not is_bad:
                yield first, "".join(pending)
            pending, size, is_bad = [], 0, False
        blanks = blanks + 1 if is_blank else 0
        if is_blank and not size:
            continue
        first, size = first if size else number, size + len(line)
        if is_bad:
            continue
        if isinstance(line, Fault) or size > MAX_DOCUMENT_CHARACTERS:
            is_bad = True
            yield (number, line) if isinstance(line, Fault) else (first, Fault(TOO_LONG))
        else:
            pending.append(line)


def _ends(unit: Unit, blanks: int, fullness: float, before: list[str], line: str | Fault) -> bool:
    """Decide whether a document ends before `line`. The longer it gets, the less of a break that takes."""
    if blanks >= _BLANK_LINES.get(unit, math.inf):
        return True
    if fullness < 1 or unit == "file":
        return False
    at_a_heading, at_a_break = blanks and line[0] == "#", blanks or (before and ENDS_A_SENTENCE.search(before[-1]))
    return fullness >= (1 if at_a_heading else 2 if at_a_break else 4)
