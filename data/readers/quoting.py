"""Split a table's lines into rows, and tell a quoted cell from a quotation mark that is only text."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice

from .records import Fault, Lines

NEIGHBOURS = 100  # this many lines before and after a doubtful row show what the rows of its table look like
MANY_LINES = 10
_INCH_MARK = re.compile(r'\d"\s*$')


class RowSplitter:
    """Many scripts join cells without any quoting. If one text then starts with " and a later one ends with ", a CSV
    parser takes all rows between them for one cell.

    With `examples`, the table is a task file, in which every row counts: its cells are compared with their neighbours
    to find such rows. In a corpus, they would only join a few documents.
    """

    def __init__(self, lines: Lines, separator: str, width: int, is_tsv: bool, examples: bool) -> None:
        self._lines, self._separator, self._width = lines, separator, width
        self._is_tsv, self._examples = is_tsv, examples
        self._ahead: deque[tuple[int, str | Fault]] = deque()
        self._behind: deque[str] = deque(maxlen=NEIGHBOURS * examples)
        self._consumed: list[tuple[int, str | Fault]] = []

    def __iter__(self) -> Iterator[tuple[int, list[str] | Fault]]:
        """Yield each row with its line. A malformed row loses only its first line: the others are parsed again."""
        tabs = self._separator == "\t"
        while True:
            self._consumed.clear()
            cells: list[str] | Fault
            try:
                cells = next(
                    csv.reader(self._feed(), delimiter=self._separator, strict=True, skipinitialspace=not tabs)
                )
            except StopIteration:
                return
            except csv.Error as error:
                cells = Fault(f"not a valid row ({error}). Check its quotes, and that it is not too long.")
            number, first = self._consumed[0]
            if isinstance(first, str) and '"' in first:
                cells = self._reconsidered(cells)
            elif isinstance(cells, Fault):
                self._unread_all_but_the_first()
            self._behind.append(str(first))
            yield next(((at, line) for at, line in self._consumed if isinstance(line, Fault)), (number, cells))

    def _feed(self) -> Iterator[str]:
        while entry := (self._ahead.popleft() if self._ahead else next(self._lines, None)):
            self._consumed.append(entry)
            yield "\n" if isinstance(entry[1], Fault) else entry[1]

    def _unread_all_but_the_first(self) -> None:
        self._ahead.extendleft(reversed(self._consumed[1:]))
        del self._consumed[1:]

    def _reconsidered(self, cells: list[str] | Fault) -> list[str] | Fault:
        """Return `cells`, or the first line's cells if its quotation marks are text, or a Fault if either may hold."""
        if isinstance(cells, Fault):
            self._unread_all_but_the_first()
        lines = [str(line) for _, line in self._consumed]
        plain = [self._unquoted(line) for line in lines if line.strip()]
        whole = all(len(row) == self._width for row in plain)
        if self._separator == "\t" and self._width > 1:  # a quoted cell hardly ever holds a tab
            is_text = isinstance(cells, Fault) or (whole and (len(plain) > 1 or len(cells) != self._width))
        elif isinstance(cells, Fault):
            is_row = self._examples and whole and (self._width == 1 or self._known_rows(plain, []))
            is_text = self._is_tsv or bool(is_row)
        elif len(plain) <= 1 or not self._examples:
            return cells
        else:
            swallowed = plain[1:] if plain[0][-1].startswith('"') else plain[:-1]
            if len(swallowed) < 3 and self._quotes_other_cells():
                return cells
            known = self._known_rows(swallowed, (cells + [""] * self._width)[: self._width])
            mostly_known = 2 * known >= len(swallowed)
            inches = any(map(_INCH_MARK.search, plain[-1]))
            is_suspect = (mostly_known and known > 1) or (whole and self._is_unusual(lines, inches))
            is_text = (whole and mostly_known) or (is_suspect and self._is_tsv and inches and len(plain) >= MANY_LINES)
            if is_suspect and not is_text:
                return Fault(
                    f"a quotation mark opens a cell that only ends in line {self._consumed[-1][0]}, and the lines "
                    'between look like rows. If they are, write that text in quotes with its own " doubled. If they '
                    "are one text, save the table as .xlsx or JSON Lines."
                )
        if is_text:
            self._unread_all_but_the_first()
        return plain[0] if is_text else cells

    def _unquoted(self, line: str) -> list[str]:
        return line.rstrip("\n").split(self._separator)

    def _neighbours(self) -> list[str]:
        while len(self._ahead) < NEIGHBOURS and (entry := next(self._lines, None)):
            self._ahead.append(entry)
        return [*self._behind, *(str(line) for _, line in islice(self._ahead, NEIGHBOURS))]

    def _quotes_other_cells(self) -> bool:
        """Check for signs of a real CSV writer: a whole quoted cell, or more opening quotes than accidents explain."""
        cell_start, cell_end = (f"(?:{edge}|{re.escape(self._separator)})" for edge in "^$")
        opening = [line for line in self._neighbours() if re.search(f'{cell_start}"', line)]
        return len(opening) > 2 or any(re.search(f'{cell_start}"(?:[^"]|"")*+"{cell_end}', line) for line in opening)

    def _known_rows(self, rows: list[list[str]], parsed: list[str]) -> int:
        """Count the rows that have a cell like others of its column: a label that recurs, or an id or a score."""
        rows = [row for row in rows if len(row) == self._width]
        if self._width == 1 or not rows:
            return 0
        unquoted = (self._unquoted(line) for line in self._neighbours() if '"' not in line)
        columns = list(zip(*(row for row in (*unquoted, parsed) if len(row) == self._width), strict=True))
        values = {(at, cell) for at, column in enumerate(columns) for cell in column}
        if len(rows) >= MANY_LINES:
            values |= {cell for cell, count in Counter(chain(*map(enumerate, rows))).items() if count > 1}
        numeric = {at for at, column in enumerate(columns) if 2 * sum(map(_is_number, {*column})) > len(column)}
        # A single number may be the end of 1,500 in prose.
        trusts_numbers = not parsed or (len(rows) > 2 and not self._quotes_other_cells())

        def is_known(at: int, cell: str) -> bool:
            if at in numeric and _is_number(cell):
                return trusts_numbers or (_is_number(parsed[at]) and abs(float(parsed[at]) - float(cell)) in (1, 2))
            return (at, cell) in values and bool(cell[:1].strip())  # in prose, a space follows a comma

        return sum(any(is_known(at, cell) for at, cell in enumerate(row)) for row in rows)

    def _is_unusual(self, lines: list[str], inches: bool) -> bool:
        """Check whether a cell of several lines is suspect, in a table that quotes no other cell near it."""
        if any(re.search(rf"{re.escape(self._separator)}\s", line) for line in lines):  # as in prose
            return False
        is_long = all(map(str.strip, lines)) and len(lines) >= (MANY_LINES if self._width == 1 else 3)
        return (is_long or inches) and not self._quotes_other_cells()


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", cell))
