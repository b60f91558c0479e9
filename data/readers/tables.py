"""Read CSV and TSV files as spreadsheets and scripts write them."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from ...common.errors import UserError
from .quoting import RowSplitter
from .records import (
    BLANK_ROW,
    MAX_DOCUMENT_CHARACTERS,
    Fault,
    FilePath,
    Lines,
    Record,
    Request,
    format_suffix,
    read_lines,
)

HEADER_WITHIN_LINES = 20
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # in a table of one column, a comma is text whether it is quoted or not
_COLA = ["source", "label", "judgement", "sentence"]  # the one file of GLUE that has no header


class Header(NamedTuple):
    line: int  # 0 if the table has none
    separator: str
    names: list[str]


def read_table(path: FilePath, request: Request) -> Iterator[Record]:
    return table_records(read_lines(path, request.encoding), path, request, SEPARATORS)


def table_records(lines: Lines, path: FilePath, request: Request, separators: Sequence[str]) -> Iterator[Record]:
    """Yield a record per row. An empty row, or a header repeated where files were concatenated, is a BLANK_ROW."""
    top = list(islice(lines, HEADER_WITHIN_LINES))
    filled, header = _filled(top), find_header(top, request, separators)
    for number, line in top:
        if isinstance(line, Fault) and (not header or number < header.line):
            raise UserError(f"{path}, line {number}: {line.problem}")
    if not filled and len(top) < HEADER_WITHIN_LINES:
        return
    last, separator, names = header or _without_header(path, filled, request, separators)
    wanted = request.columns(names, f"{path}, line {last}")
    if repeated := [name for name in wanted if request.is_name(name) and names.count(name) > 1]:
        raise UserError(f"{path} has two columns called {repeated[0]}. Rename or remove one.")
    below = [(number, line) for number, line in top if number > last]
    is_tsv = separator == "\t" or (len(names) == 1 and format_suffix(path) == ".tsv")
    for number, cells in RowSplitter(chain(below, lines), separator, len(names), is_tsv, not request.only_column):
        if isinstance(cells, Fault):
            yield Record(f"line {number}", cells)
        elif _named(cells) == names or not "".join(cells).strip():
            yield Record(f"line {number}", BLANK_ROW)
        elif "".join(cells[len(names) :]).strip() or len(cells) <= names.index(wanted[0]):
            problem = f"{len(cells)} fields, and the header has {len(names)}. Check the row's quotes."
            yield Record(f"line {number}", Fault(problem))
        else:
            yield Record(f"line {number}", dict(zip(names, cells + [""] * len(names), strict=False)))


def is_saved_sheet(path: FilePath, request: Request) -> bool:
    """Check whether a .txt file is a table with a header, as a spreadsheet that is saved as "Unicode text" is."""
    top = list(islice(read_lines(path, request.encoding), HEADER_WITHIN_LINES))
    header, filled = find_header(top, request, "\t"), _filled(top)
    tabs = [line.strip().count("\t") for number, line in filled.items() if not header or number >= header.line]
    if header is None:  # even without a known name it is a table, and a corpus needs to be told its column
        return bool(request.only_column) and len(tabs) > 2 and len(set(tabs)) == 1 and tabs[0] > 0
    if len(header.names) > 1:
        return header.line in list(filled)[:3] and len(tabs) > 1 and tabs[1] > 0
    name = header.names[0].lower()
    is_a_header = name == "text" or (bool(request.only_column) and name != "contents")  # a book may start with that
    return is_a_header and header.line == 1 and len(tabs) > 1 and not any(tabs)


def _filled(top: Sequence[tuple[int, str | Fault]]) -> dict[int, str]:
    return {number: line for number, line in top if isinstance(line, str) and line.strip(f"{SEPARATORS} \n")}


def find_header(top: Sequence[tuple[int, str | Fault]], request: Request, separators: Sequence[str]) -> Header | None:
    """Find the first line with the most known column names. A title may precede the header, but a full row may not."""
    csv.field_size_limit(MAX_DOCUMENT_CHARACTERS + 1)
    lines, candidates = _filled(top[:HEADER_WITHIN_LINES]), []
    for separator in (NO_SEPARATOR, *separators) if separators[1:] else separators:
        rows = [_cells(line, separator) for line in lines.values()]
        for index, (number, names) in enumerate(zip(lines, rows, strict=True)):
            known, filled = [at for at, name in enumerate(names) if request.is_name(name)], sum(map(bool, names))
            if not known or (filled > 1 and any(sum(map(bool, row)) >= filled for row in rows[:index])):
                continue
            # In a headerless table, a label such as "question" may look like a name, but it recurs in its column.
            recurs = any(row[known[0] :][:1] == [names[known[0]]] and row != names for row in rows)
            if request.only_column or len(known) > 1 or not recurs:
                header = Header(number, separator, _named(names))
                candidates.append(((0 if request.only_column else -len(known), index, -len(names)), header))
    return min(candidates, key=itemgetter(0))[1] if candidates else None


def _without_header(path: FilePath, lines: dict[int, str], request: Request, separators: Sequence[str]) -> Header:
    """Name the columns of a headerless table by number, or by their usual names if the file is CoLA."""
    likeliest = max(separators, key=lambda one: sum(len(_cells(line, one)) > 1 for line in lines.values()))
    widths = Counter(len(_cells(line, likeliest)) for line in lines.values())
    is_regular = (
        len(widths) == 1 and widths.total() >= HEADER_WITHIN_LINES and not any("\t" in one for one in lines.values())
    )
    separator = "\t" if format_suffix(path) == ".tsv" and not is_regular else likeliest
    rows = [_cells(line, separator) for line in lines.values()] or [[]]
    if request.only_column or not lines:
        raise UserError(
            f"{path} has no header that names its text among {[name[:40] for name in max(rows, key=len)[:20]]}. "
            "Name the column with --text-field, add a header, or give --format text --text-unit line."
        )
    if all(len(row) == len(_COLA) and row[1] in ("0", "1") and not row[2].strip("*?") for row in rows):
        return Header(0, separator, _COLA)
    return Header(0, separator, [str(number) for number in range(1, len(rows[0]) + 1)])


def _named(cells: list[str]) -> list[str]:
    return [cell.strip() or f"unnamed {number}" for number, cell in enumerate(cells, start=1)]


def _cells(line: str, separator: str) -> list[str]:
    if separator == "\t":
        return [cell.strip().strip('"') for cell in line.split("\t")]
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))]
