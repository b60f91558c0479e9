"""One example of any task, and the tags of entities."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..data.chinese import CHINESE

Span = tuple[int, int]  # in characters
Prediction = dict[str, Any]  # the fields of the task's kind, and "confidence"
OUTSIDE = "O"

WORD = re.compile(rf"[{CHINESE}]|[^\W{CHINESE}]+|\S")
_UNSPACED = re.compile(rf"[{CHINESE}\u3001-\u303f\uff01-\uff5e]")
_ENTITY_TAG = re.compile(r"([BIESMLU])[-_](.+)")


class Answer(NamedTuple):
    text: str
    start: int | None  # None if the context does not have it


@dataclass(frozen=True)
class Example:
    """A question is the `text`, and its context the `pair`."""

    text: str
    pair: str | None = None
    label: str | float | None = None
    words: tuple[Span, ...] | None = None  # where a file has split the text itself
    tags: tuple[str, ...] | None = None
    answers: tuple[Answer, ...] | None = None  # empty if there is none to give
    location: str = field(default="", compare=False)  # in its file, for messages
    id: str | None = field(default=None, compare=False)

    def word_spans(self) -> Sequence[Span]:
        return self.words or [word.span() for word in WORD.finditer(self.text)]


class TaskFile(NamedTuple):
    kind: str | None  # None without labels
    examples: list[Example]
    classes: Sequence[str] = ()  # if the file numbers them

    @property
    def pairs(self) -> bool:
        return self.examples[0].pair is not None


def tagged(words: Sequence[str], tags: Sequence[str] | None, location: str = "") -> Example:
    """The words as running text: with spaces, except within Chinese."""
    parts: list[str] = []
    spans: list[Span] = []
    spelt_out = all(len(word) == 1 for word in words) and any(map(_UNSPACED.match, words))  # so 2008 is four words
    for word in words:
        space = "" if not parts or spelt_out or (_UNSPACED.match(parts[-1][-1:]) and _UNSPACED.match(word)) else " "
        start = (spans[-1][1] if spans else 0) + len(space)
        parts.append(space + word)
        spans.append((start, start + len(word)))
    return Example("".join(parts), words=tuple(spans), tags=None if tags is None else tuple(tags), location=location)


def marks_entities(tags: Sequence[str] | set[str]) -> bool:
    """Unlike parts of speech, for one."""
    return all(tag == OUTSIDE or _ENTITY_TAG.fullmatch(tag) for tag in tags)


def as_bio(tag: str) -> str:
    """From BIOES, BILOU or BMES."""
    parts = _ENTITY_TAG.fullmatch(tag)
    return f"{'B' if parts[1] in 'BSU' else 'I'}-{parts[2]}" if parts else tag


def inside(tag: str) -> str:
    """The tag of what continues a word that has this one."""
    return f"I-{tag[2:]}" if tag.startswith("B-") else tag
