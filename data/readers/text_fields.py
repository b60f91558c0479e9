"""Find the text among the fields of a record."""

from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from .records import BLANK_ROW, Fault

TEXT_COLUMNS = "text content contents body document article passage paragraph sentence 文本 内容 正文".split()  # noqa: SIM905
_LABEL_CHARACTERS = 500  # a shorter text is more likely to be only a title
_MAX_DEPTH = 6
_MAX_FIELDS = 20  # a larger object is a collection, keyed by id


def text_column(text_field: str | None, names: list[str]) -> str | Fault:
    """Pick the requested column, or else the one with a usual name for text, ignoring case."""
    if text_field is not None and names.count(text_field) == 1:
        return text_field
    for wanted in [[text_field.strip().lower()]] if text_field else [TEXT_COLUMNS[:1], TEXT_COLUMNS]:
        if found := [name for name in names if name.strip().lower() in wanted]:
            return Fault(f"any of {found} may hold the text. Name one with --text-field.") if found[1:] else found[0]
    shown = [name[:40] for name in names[:20]]
    return Fault(f'no "{text_field or "text"}" field among {shown}. Name the right one with --text-field.')


def texts_in(fields: object, text_field: str | None, is_first: bool = False) -> list[str | Fault]:
    """Return the record's document, or its several documents if `text_field` is a path such as articles.text.

    Only the first record of a file is checked for documents inside it, so that a late one cannot stop a long job.
    """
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
        return list(_at(fields, path)) if path else [column]
    text = column if isinstance(column, Fault) else fields[column]
    if not isinstance(text, str | Fault | None):
        return [Fault(f'"{column}" holds {type(text).__name__}, not a string. Name another field with --text-field.')]
    if is_first and text_field is None and (fault := _hidden_documents(fields, column)):
        return [fault]
    return [text or ""]


def _at(value: Any, path: list[str]) -> Iterator[str | Fault]:
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path[path[:1] == ["*"] :])
    elif path and isinstance(value, dict):
        for item in value.values() if path[0] == "*" else [value.get(path[0])]:
            yield from _at(item, path[1:])
    elif value is None or (isinstance(value, str) and not path):
        yield value or ""
    else:
        yield Fault(f"--text-field leads to {type(value).__name__}, not a string.")


def _hidden_documents(fields: dict[str, Any], column: str | Fault) -> Fault | None:
    """Notice if a record holds many texts that far outweigh its own, which may then be only their title."""
    own = "" if isinstance(column, Fault) else fields[column]
    if not (own or isinstance(column, Fault)):
        return None
    counts, sizes = Counter[str](), Counter[str]()
    for name, value in fields.items():
        for path, text in _prose_in(value, [name]):
            counts[path], sizes[path] = counts[path] + 1, sizes[path] + len(text)
    path = max(sizes, key=sizes.__getitem__, default="")
    if counts[path] < 2 or sizes[path] <= len(own) * (2 if len(own) < _LABEL_CHARACTERS else 5):
        return None
    other = f", or --text-field {column} for the record's own text" if own else ""
    return Fault(f"the record holds a list of {counts[path]:,} texts. Give --text-field '{path}' for those{other}.")


def _prose_in(value: Any, path: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each string that has a usual name or looks like a sentence, and not like a tag or a link, with its path."""
    if isinstance(value, str):
        if path[-1].lower() in TEXT_COLUMNS or value.count(" ") > 4 or (len(value) > 9 and not value.isascii()):
            yield ".".join(path), value
    elif isinstance(value, list) and len(path) < _MAX_DEPTH:
        for item in value:
            yield from _prose_in(item, path if isinstance(item, dict) else [*path, "*"])
    elif isinstance(value, dict) and len(path) < _MAX_DEPTH:
        for name, item in value.items():
            yield from _prose_in(item, [*path, "*" if len(value) > _MAX_FIELDS else name])
