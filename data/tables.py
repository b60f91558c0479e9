"""Documents from a column of a CSV or TSV file, as spreadsheets and scripts write them."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from .errors import UserError
from .records import MAX_DOCUMENT_CHARACTERS, Fault, Records, lines, open_text, text_column
from .settings import Source

HEADER_WITHIN_LINES = 20
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # in a table of one column, a comma is text whether it is quoted or not


class Header(NamedTuple):
    line: int
    separator: str
    width: int
    column: int


def read_table(path: Path, source: Source) -> Records:
    csv.field_size_limit(MAX_DOCUMENT_CHARACTERS + 1)
    with open_text(path, source.encoding) as file:
        numbered = lines(file, source.encoding)
        top = list(islice(numbered, HEADER_WITHIN_LINES))
        if all(isinstance(line, str) and not line.strip() for _, line in top) and len(top) < HEADER_WITHIN_LINES:
            return
        header = _find_header(top, path, source.text_field)
        for number, cells in table_rows(chain(top[header.line :], numbered), header.separator, header.width):
            if isinstance(cells, Fault):
                yield number, cells
            elif not "".join(cells).strip():
                yield number, ""
            elif len(cells) <= header.column or "".join(cells[header.width :]).strip():
                yield number, Fault(f"{len(cells)} fields, and the header has {header.width}. Check its quotes.")
            else:
                yield number, cells[header.column]


def _find_header(top: list[tuple[int, str | Fault]], path: Path, asked: str | None) -> Header:
    """The first line that names the text column, under any separator. Above it may be a title."""
    widest: tuple[int, int, Fault] | None = None
    for number, line in top:
        if isinstance(line, Fault):
            raise UserError(f"{path}, line {number}: {line.problem}")
        for separator in SEPARATORS:
            names = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            column, filled = text_column(names, asked), sum(bool(name.strip()) for name in names)
            if isinstance(column, Fault):
                if filled > (widest[0] if widest else 0):
                    widest = filled, number, column
            elif len(names) > 1 or separator == SEPARATORS[-1]:
                above = (str(line).split(separator) for _, line in top[: number - 1])
                # Below a full row, the name is only a cell that happens to read so.
                if filled < 2 or not any(sum(bool(cell.strip()) for cell in cells) >= filled for cells in above):
                    return Header(
                        number, separator if len(names) > 1 else NO_SEPARATOR, len(names), names.index(column)
                    )
    _, number, fault = widest or (0, 1, Fault("no header."))
    raise UserError(f"{path}, line {number}: {fault.problem} A file with no header needs one, or --format text.")


def table_rows(numbered: Records, separator: str, width: int) -> Iterator[tuple[int, list[str] | Fault]]:
    """A row that cannot be read costs its first line only: the lines that it swallowed are read again."""
    again: deque[tuple[int, str | Fault]] = deque()
    taken: list[tuple[int, str | Fault]] = []

    def feed() -> Iterator[str]:
        while entry := (again.popleft() if again else next(numbered, None)):
            taken.append(entry)
            yield "\n" if isinstance(entry[1], Fault) else entry[1]

    tabs = separator == "\t"
    while True:
        taken.clear()
        cells: list[str] | Fault
        try:
            cells = next(csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=not tabs))
        except StopIteration:
            return
        except csv.Error as error:
            cells = Fault(f"not a valid row ({error}). Check its quotes, and that it is not too long.")
        number, first = taken[0]
        # Many TSV files know no quoting, so a quotation mark is text and each line is a row.
        whole_rows = tabs and all(str(line).count("\t") == width - 1 for _, line in taken)
        if isinstance(cells, Fault) or (whole_rows and (len(taken) > 1 or len(cells) != width)):
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            if tabs and isinstance(first, str):
                cells = first.rstrip("\n").split("\t")
        yield next(((at, line) for at, line in taken if isinstance(line, Fault)), (number, cells))
