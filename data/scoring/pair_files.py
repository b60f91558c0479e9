"""Read minimal pairs in BLiMP's layout, from any kind of file that has records."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...common.errors import UserError
from ..readers.formats import PLAIN_TEXT, read_records
from ..readers.inputs import HubShard, Input, find_inputs
from ..readers.records import BLANK_ROW, Fault, Request, without_surrogates
from ..readers.remote import on_disk
from ..settings import Source
from .minimal_pairs import Pair

_GOOD, _BAD, _KINDS = "sentencegood", "sentencebad", ("uid", "kind")


def read_pairs(source: Source) -> list[Pair] | None:
    """Return None if the first record has no sentence_good or sentence_bad, as in a file of plain text."""
    records = _records(source)
    try:
        first = next(records, None)
    except UserError:  # if it is text after all, its own reader may well accept it
        return None
    if first is None or not isinstance(first[1], dict) or {_GOOD, _BAD}.isdisjoint(first[1]):
        return None
    return [_pair(location, fields) for location, fields in chain([first], records)]


def _records(source: Source) -> Iterator[tuple[str, Any]]:
    request = Request(source.encoding, lambda name: _folded(name) in (_GOOD, _BAD))
    for file in find_inputs(source):
        for location, fields in _fields_in(file, request):
            if isinstance(fields, dict):
                yield location, {_folded(name): cell for name, cell in fields.items()}
            elif fields is not BLANK_ROW:
                yield location, fields


def _fields_in(file: Input, request: Request) -> Iterator[tuple[str, Any]]:
    if isinstance(file, HubShard):
        yield from ((f"{file.name}, row {number}", row) for number, row in enumerate(file.rows, start=1))
    elif file.format in PLAIN_TEXT:
        yield str(file.path), None
    else:
        with on_disk(file.path) as path:
            yield from ((f"{path}, {one.location}", one.fields) for one in read_records(path, file.format, request))


def _pair(location: str, fields: Any) -> Pair:
    if isinstance(fields, Fault):
        raise UserError(f"{location}: {fields.problem}")
    texts = [fields.get(name) if isinstance(fields, dict) else None for name in (_GOOD, _BAD)]
    sentences = [without_surrogates(text).strip() for text in texts if isinstance(text, str) and text.strip()]
    if len(sentences) < 2:
        raise UserError(f"{location}: a minimal pair needs both sentence_good and sentence_bad. Fix or remove it.")
    kind = next((str(fields[name]) for name in _KINDS if fields.get(name)), None)
    return Pair(sentences[0], sentences[1], kind, location)


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
