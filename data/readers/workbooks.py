"""Read the sheets of a workbook as tables."""

import csv
import io
import zipfile
from collections.abc import Iterator
from os import fspath
from typing import Any

from ...common.console import warn
from ...common.errors import UserError
from .records import MAX_WHOLE_FILE, Fault, FilePath, Record, Request
from .splits import other_splits
from .tables import find_header, table_records

Sheet = list[tuple[int, str | Fault]]  # each row as a line of CSV, with its number


def read_workbook(path: FilePath, request: Request) -> Iterator[Record]:
    """Read the visible sheets that have a header with a known name, or else the only sheet."""
    sheets = _visible_sheets(path)
    chosen = [name for name, sheet in sheets.items() if find_header(sheet, request, ",")] or list(sheets)
    if len(chosen) > 1 and not request.only_column:  # they may well be a task's training and test rows
        raise UserError(f"In {path}, any of the sheets {chosen} may hold the rows. Save one in a file of its own.")
    if others := [name for name in sheets if name not in chosen]:
        warn(f"{path}: left out the sheets {others}, which have no column with a known name.")
    if len(chosen) > 1:
        outside = other_splits([f"{name}/" for name in chosen], request.split, str(path))
        chosen = [name for name in chosen if f"{name}/" not in outside]
        warn(f"{path}: reading the sheets {chosen}" + (f", as the split {request.split}." if outside else "."))
    for name in chosen:
        for record in table_records(iter(sheets[name]), path, request, ","):
            yield record._replace(location=f"sheet {name}, {record.location}") if len(chosen) > 1 else record


def _visible_sheets(path: FilePath) -> dict[str, Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_WHOLE_FILE:
                    raise UserError(f"{path} unpacks to over 1 GiB, the limit for a workbook. Save it as CSV.")
        with CalamineWorkbook.from_path(fspath(path)) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = ((name, book.get_sheet_by_name(name, load_merged_cells=False)) for name in names)
            return {
                name: list(enumerate(map(_as_csv, sheet.to_python()), start=sheet.start[0] + 1))
                for name, sheet in sheets
                if sheet.start
            }
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a whole workbook ({error}). Save it again, without a password.") from error


def _as_csv(row: list[Any]) -> str:
    """A workbook stores every number as a float, and shows a whole one without decimals."""
    cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().replace("\r\n", "\n")
