"""Read the slots of an intent: from three files in a folder, from a cell, or from markup in the text."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ...common.errors import UserError
from ...data.readers.records import Fault, Record, read_lines
from ..examples import whole_words
from .cells import as_label, as_text, is_empty

TEXTS, TAGS, INTENTS = "seq.in", "seq.out", "label"
# [Paris](city), and Rasa's [NYC](city:New York) and [Paris]{"entity": "city"}, but not a link.
_MARKUP = re.compile(
    r"[\[【]([^\[\]【】]+)[\]】]"
    r"(?:[(（]([\w -]+(?:\.[\w -]+)?)(?::[^()/]{1,200})?[)）]"
    r"""|\{[^{}]{0,200}?"entity": *"([^"]{1,200})"[^{}]{0,200}\})"""
)
_LABEL_KEYS = ("label", "slot", "entity", "type", "name", "tag")


def is_slot_folder(path: Path) -> bool:
    return (path / TEXTS).is_file()


def read_slot_folder(folder: Path, encoding: str, labelled: bool) -> Iterator[Record]:
    """Each line of the three files belongs to the same example."""
    files = {"text": TEXTS} | ({"label": INTENTS, TAGS: TAGS} if labelled else {})
    if absent := [file for file in files.values() if not (folder / file).is_file()]:
        raise UserError(f"{folder} has no file {absent[0]}. It needs {TEXTS}, {TAGS} and {INTENTS}.")
    columns = (read_lines(folder / file, encoding) for file in files.values())
    for number, lines in enumerate(zip_longest(*columns, fillvalue=(0, "")), start=1):
        cells = {}
        for (column, file), (_, line) in zip(files.items(), lines, strict=True):
            if isinstance(line, Fault):
                raise UserError(f"{folder / file}, line {number}: {line.problem}")
            cells[column] = line.strip()
        if all(cells.values()):
            yield Record(f"line {number}", cells)
        elif any(cells.values()):
            empty = next(files[column] for column, cell in cells.items() if not cell)
            raise UserError(f"{folder}: line {number} is empty or absent only in {empty}. Keep the files in step.")


def without_markup(marked: str) -> tuple[str, list[dict[str, Any]]]:
    """Return the plain text of `to [Paris](city)`, and its entities."""
    entities, removed = [], 0
    for found in _MARKUP.finditer(marked):
        start = found.start() - removed
        entities.append({"label": (found[2] or found[3]).strip(), "start": start, "end": start + len(found[1])})
        removed += len(found[0]) - len(found[1])
    return _MARKUP.sub(r"\1", marked), entities


def entities_in(cell: Any, text: str) -> list[dict[str, Any]]:
    """Read a list of objects or of [start, end, label], or an object that maps each slot to its text."""
    if isinstance(cell, dict):
        pairs = ((slot, one) for slot, given in cell.items() for one in (given if isinstance(given, list) else [given]))
        return [_located(slot, as_text(value), text) for slot, value in pairs if not is_empty(value)]
    return [_entity(one, text) for one in cell]


def _entity(given: Any, text: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        if len(given) != 3:
            raise ValueError("each of its slots must be an object, or [start, end, label]")
        return dict(zip(("start", "end", "label"), given, strict=True))
    if (label := next((given[key] for key in _LABEL_KEYS if not is_empty(given.get(key))), None)) is None:
        raise ValueError("one of its slots has no label")
    if "start" not in given:
        return _located(label, as_text(given.get("text", given.get("value"))), text)
    end = given.get("end", given.get("exclusive_end"))
    return {"label": as_label(label), "start": given["start"], "end": end, "text": given.get("text")}


def _located(slot: str, value: str, text: str) -> dict[str, Any]:
    if len(found := list(whole_words(value).finditer(text))) != 1:
        raise ValueError(f"its text has {value[:40]!r} {len(found)} times, so give the start and the end of that slot")
    return {"label": as_label(slot), "start": found[0].start(), "end": found[0].end()}
