"""Read JSON Lines, and JSON files that hold an array of any size or an object that wraps an array."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from ...common.errors import UserError
from .records import (
    CHUNK_BYTES,
    MAX_LINE_CHARACTERS,
    MAX_WHOLE_FILE,
    Fault,
    FilePath,
    Lines,
    Record,
    Request,
    fault_in,
    read_lines,
    read_text,
    take_text,
)

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def read_json(path: FilePath, request: Request) -> Iterator[Record]:
    """Detect the layout from the content, because .json and .jsonl are both used for either layout."""
    chunks = read_text(path, request.encoding)
    head = take_text(chunks, CHUNK_BYTES)
    if head.lstrip().startswith("["):
        items = _array_items(head, chunks, path, request.encoding)
    elif head.lstrip().startswith("{") and _is_one_object(path, request.encoding):
        items = _object_items(head + take_text(chunks, MAX_WHOLE_FILE), path, request)
    else:
        return (Record(f"line {number}", _parse(line)) for number, line in _nonblank(path, request.encoding))
    return (Record(f"record {number}", item) for number, item in enumerate(items, start=1))


def _nonblank(path: FilePath, encoding: str) -> Lines:
    return ((number, line) for number, line in read_lines(path, encoding) if isinstance(line, Fault) or line.strip())


def _parse(text: str | Fault) -> Any:
    try:
        return text if isinstance(text, Fault) else _DECODER.decode(text)
    except (RecursionError, ValueError) as error:
        return Fault(_explain(error))


def _explain(error: Exception) -> str:
    detail = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else f"too large: {error}"
    return f"not valid JSON ({detail})."


def _is_one_object(path: FilePath, encoding: str) -> bool:
    """Distinguish one JSON object from JSON Lines, whose first two lines are records (although one may be broken)."""
    lines = [line for _, line in islice(_nonblank(path, encoding), 2)]
    records = [isinstance(_parse(line), dict) for line in lines]
    continues = str(lines[0]).rstrip().endswith(("[", "{", ":")) or str(lines[0]).count("[{") > str(lines[0]).count("]")
    return records in ([True], [False, False]) or (not records[0] and continues)


def _object_items(text: str, path: FilePath, request: Request) -> Iterable[Any]:
    """Yield the records of an object: a pandas table by columns, a wrapper around a list of records, or one record."""
    if len(text) > MAX_WHOLE_FILE:
        raise UserError(f"{path} is one JSON object of over 1 GiB. Save it as JSON Lines.")
    if fault := fault_in(text, request.encoding):
        raise UserError(f"{path} is {fault.problem}")
    try:
        whole = _DECODER.decode(text)
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path}, line {getattr(error, 'lineno', 1)}: {_explain(error)} Fix it.") from error
    by_columns = whole and all(isinstance(column, dict) for column in whole.values())
    if by_columns and (not request.only_column or len({*map(tuple, whole.values())}) == 1):
        return ({name: column.get(key) for name, column in whole.items()} for key in next(iter(whole.values())))
    if request.only_column and isinstance(name := request.only_column(list(whole)), str):
        values = whole[name]
        values = list(values.values()) if isinstance(values, dict) and all(map(str.isdecimal, values)) else values
        return (value if value is not None else "" for value in values) if isinstance(values, list) else [whole]
    lists = [name for name, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    return whole[lists[0]] if len(lists) == 1 and not _is_one_example(whole, lists[0], request) else [whole]


def _is_one_example(whole: dict[str, Any], its_list: str, request: Request) -> bool:
    """In a task file, a list of objects may be the answers, the slots or the turns of one record."""
    has_slots = its_list in ("entities", "slots", "spans") and any(map(request.is_name, whole.keys() - {its_list}))
    return not request.only_column and ("answers" in whole or has_slots or its_list in ("turns", "dialogue"))


def _array_items(text: str, chunks: Iterator[str], path: FilePath, encoding: str) -> Iterable[Any]:
    """Stream the items of an array, with about one in memory at a time. `text` is the start of the file."""
    at, line = text.index("[") + 1, 1  # `line` is the line number at which `text` starts
    while not text.startswith("]", at := _BETWEEN_ITEMS.match(text, at).end()):  # type: ignore[union-attr]
        try:
            item, end = _DECODER.raw_decode(text, at)
        except (RecursionError, ValueError) as error:
            more = take_text(chunks, max(1, len(text) - at))
            if not more or len(text) - at > MAX_LINE_CHARACTERS:
                if fault := fault_in(text, encoding):
                    raise UserError(f"{path} is {fault.problem}") from error
                line += text.count("\n", 0, getattr(error, "pos", at))
                problem = "broken JSON, or an item that is too long." if more else _explain(error)
                raise UserError(f"{path}, line {line}: {problem} Fix it: an error ends the array.") from error
            text, at, line = text[at:] + more, 0, line + text.count("\n", 0, at)
        else:
            yield fault_in(text[at:end], encoding) or item
            at = end
    if (text[at + 1 :] + take_text(chunks, CHUNK_BYTES)).strip():
        raise UserError(f"In {path}, more text follows the array. Save one array, or one object on each line.")
