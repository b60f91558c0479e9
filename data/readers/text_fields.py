"""Find the text among the fields of a record."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from .records import BLANK_ROW, Fault

TEXT_COLUMNS = "text content contents body document article passage paragraph sentence 文本 内容 正文".split()  # noqa: SIM905
_LABEL_CHARACTERS = 500  # a shorter text may be only the title of the documents that its record holds
_MAX_DEPTH = 4


def text_column(text_field: str | None, names: list[str]) -> str | Fault:
    """Pick the requested column, or else the one with a usual name for text, ignoring case."""
    if text_field is not None and names.count(text_field) == 1:
        return text_field
    for wanted in [[text_field.strip().lower()]] if text_field else [TEXT_COLUMNS[:1], TEXT_COLUMNS]:
        if found := [name for name in names if name.strip().lower() in wanted]:
            return Fault(f"any of {found} may hold the text. Name one with --text-field.") if found[1:] else found[0]
    shown = [name[:40] for name in names[:20]]
    return Fault(f'no "{text_field or "text"}" field among {shown}. Name the right one with --text-field.')


def texts_in(fields: object, text_field: str | None) -> list[str | Fault]:
    """Return the record's document, or its several documents if `text_field` is a path such as articles.text."""
    if isinstance(fields, str | Fault):
        return [fields]
    if fields is BLANK_ROW:
        return [""]
    if not isinstance(fields, dict):
        return [Fault('not an object such as {"text": "..."}.')]
    column = (text_field or "text") if (text_field or "text") in fields else text_column(text_field, list(fields))
    if isinstance(column, Fault) and text_field and "." in text_field:
        # The reader may already have unwrapped the list that the path starts with.
        path = list(dropwhile(lambda name: name not in fields, text_field.split(".")))
        return list(_at(fields, [name for name in path if name != "*"])) if path else [column]
    text = column if isinstance(column, Fault) else fields[column]
    if not isinstance(text, str | Fault | None):
        return [Fault(f'"{column}" holds {type(text).__name__}, not a string. Name another field with --text-field.')]
    size = len(text) if isinstance(text, str) else 0
    if text_field is None and size < _LABEL_CHARACTERS:
        for nested, count in _lists_of_texts(fields, size, _MAX_DEPTH):
            own = "" if isinstance(column, Fault) else f", or --text-field {column} for the record's own text"
            return [Fault(f"the record holds a list of {count:,} texts. Give --text-field '{nested}' for those{own}.")]
    return [text or ""]


def _at(value: Any, path: list[str]) -> Iterator[str | Fault]:
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif path and isinstance(value, dict):
        yield from _at(value.get(path[0]), path[1:])
    elif value is None or (isinstance(value, str) and not path):
        yield value or ""
    else:
        yield Fault(f"--text-field leads to {type(value).__name__}, not a string.")


def _lists_of_texts(fields: dict[str, Any], own_size: int, depth: int) -> Iterator[tuple[str, int]]:
    """Yield the path and the length of each list of texts that far outweighs the record's own text."""
    for name, value in fields.items():
        if isinstance(value, dict) and depth:
            yield from ((f"{name}.{path}", count) for path, count in _lists_of_texts(value, own_size, depth - 1))
        elif isinstance(value, list) and len(value) > 1:
            column = text_column(None, list(value[0])) if isinstance(value[0], dict) else "*"
            items = (item.get(column) if isinstance(item, dict) else item for item in value)
            # Bare strings must look like prose, and not like tags or links.
            texts = [text for text in items if isinstance(text, str) and (column != "*" or text.count(" ") > 4)]
            if sum(map(len, texts)) > 2 * own_size:
                yield f"{name}.{column}", len(value)
