"""Find the time at which each row of a file was written, to which its dates are relative."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dateutil.parser import parse
from pydantic import TypeAdapter, ValidationError

from ...common.console import warn
from ...common.errors import UserError
from ..examples import Example
from ..request import Time
from ..settings import FileSettings
from .columns import Table, usual_column

_NAMES = [("timestamp", "createdat", "created", "sentat", "创建时间"), ("time", "datetime", "时间"), ("date", "日期")]
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-]")
_DEFAULTS = (datetime(2001, 1, 1), datetime(2002, 3, 2))
_TIME: TypeAdapter[datetime] = TypeAdapter(Time)


def with_times(table: Table, examples: list[Example], settings: FileSettings) -> list[Example]:
    """data.time names a column, or gives one time for all rows."""
    if settings.time == "now":
        return examples
    with suppress(ValidationError):
        time = _TIME.validate_python(settings.time)
        return [replace(example, time=time) for example in examples]
    column = usual_column(table.name, table.rows, settings, "time", _NAMES, table.columns)
    warn(
        f"Dates are relative to {f'the column {column}' if column else 'now'}. data.time names another column or time."
    )
    if not column:
        return examples
    cells = [str(row.fields.get(column)).strip() for row in table.rows]
    day_first, timed = _is_day_first(cells), []
    for row, cell, example in zip(table.rows, cells, examples, strict=True):
        if (written := _parsed(cell, day_first)) is None:
            raise UserError(
                f"{table.name}, {row.location}: its {column} is not clearly a time. Write it as 2026-03-20 14:30, or "
                "give data.time=now."
            )
        timed.append(replace(example, time=written))
    return timed


def _is_day_first(cells: list[str]) -> bool | None:
    """Any date such as 20/03/2026 settles the order for the whole column."""
    numbers = [(int(found[1]), int(found[2])) for cell in cells if (found := _DAY_AND_MONTH.match(cell))]
    orders = {first > 12 for first, second in numbers if max(first, second) > 12}
    return orders.pop() if len(orders) == 1 else None


def _parsed(cell: str, day_first: bool | None) -> datetime | None:
    with suppress(ValidationError):
        return _TIME.validate_python(cell)
    orders = [False] if not _DAY_AND_MONTH.match(cell) else [False, True] if day_first is None else [day_first]
    with suppress(ValueError, OverflowError):  # the two defaults show whether a part of the date is missing
        cell = re.sub("[年月]", "-", cell[:100]).replace("日", " ")
        found = {parse(cell, default=default, dayfirst=order) for default in _DEFAULTS for order in orders}
        return _TIME.validate_python(found.pop()) if len(found) == 1 else None
    return None
