"""Give a slot's text its normalised value. What is vague or ambiguous gets None."""

import unicodedata
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from ...data.chinese import is_chinese
from ...data.tokenizer.cleaning import Cleaning
from ..examples import Example
from ..kinds.labels import label_key
from .schema import TIME_TYPES, Schema

LONGEST_VALUE = 100  # characters; the parsers are slow on long texts, which are no values anyway


def value_of(slot: str, text: str, example: Example, schema: Schema) -> Any:
    rules, text = schema.slot(slot), " ".join(unicodedata.normalize("NFKC", text).split())
    if rules.values:
        return next((value for value in rules.values if label_key(value) == label_key(text)), None)
    if len(text) > LONGEST_VALUE:
        return None
    if is_chinese(text).any():
        text = Cleaning(simplified=True)(text)
    if rules.type in TIME_TYPES:
        from . import dates

        now = _local_time(example, schema)
        return dates.as_time(text, now) if rules.type == "time" else dates.as_date(text, now, rules.type)
    from . import amounts

    return amounts.as_number(text) if rules.type == "number" else amounts.as_money(text, schema.currency)


def load_parsers(schema: Schema) -> None:
    """Import the libraries now, so that a missing one is not found by a request, or after an epoch of training."""
    for name, slot in schema.slots.items():
        for text in ("a", "一") if slot.type != "text" else ():
            value_of(name, text, Example(text), schema)


def _local_time(example: Example, schema: Schema) -> datetime:
    """A time in UTC usually comes from a clock that knows no zone, so the schema's zone wins over that offset."""
    time = example.time or datetime.now(UTC)
    if not (name := example.timezone or (None if time.utcoffset() else schema.timezone)):
        return time if example.time and time.tzinfo else time.astimezone()
    return time.astimezone(ZoneInfo(name)) if time.tzinfo else time.replace(tzinfo=ZoneInfo(name))
