"""Find the time at which each row of a file was written, to which its dates are relative."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from ...common.console import warn
from ...common.errors import UserError
from ..examples import Example
from ..request import Time
from ..settings import FileSettings
from .columns import Table, usual_column

_NAMES = [("timestamp", "createdat", "created", "sentat", "创建时间"), ("time", "datetime", "时间"), ("date", "日期")]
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
    timed = []
    for row, example in zip(table.rows, examples, strict=True) if column else ():
        try:
            timed.append(replace(example, time=_TIME.validate_python(str(row.fields.get(column)).strip())))
        except ValidationError as error:
            raise UserError(
                f"{table.name}, {row.location}: its {column} is not a time such as 2026-03-20 14:30. Fix it, or give "
                "data.time=now."
            ) from error
    return timed or examples
