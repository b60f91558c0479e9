"""One row of any task."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..data.words import CHINESE
from .settings import Kind

Span = tuple[int, int]  # in characters
OUTSIDE = "O"

WORD = re.compile(rf"[{CHINESE}]|[^\W{CHINESE}]+|\S")
_UNSPACED = re.compile(rf"[{CHINESE}\u3001-\u303f\uff01-\uff5e]")
_INSIDE_A_WORD = re.compile(rf"[^\W{CHINESE}]{{2}}")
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
    place: str = field(default="", compare=False)  # in its file, for messages
    id: str | None = field(default=None, compare=False)

    def word_spans(self) -> Sequence[Span]:
        return self.words or [word.span() for word in WORD.finditer(self.text)]


class TaskFile(NamedTuple):
    kind: Kind | None  # None without labels
    examples: list[Example]
    notes: list[str]  # what was inferred or mended
    classes: Sequence[str] = ()  # if the file numbers them

    @property
    def pairs(self) -> bool:
        return self.examples[0].pair is not None


def tagged(words: Sequence[str], tags: Sequence[str] | None, place: str = "") -> Example:
    """The words as running text: with spaces, except within Chinese."""
    parts: list[str] = []
    spans: list[Span] = []
    spelt_out = all(len(word) == 1 for word in words) and any(map(_UNSPACED.match, words))  # so 2008 is four words
    for word in words:
        space = "" if not parts or spelt_out or (_UNSPACED.match(parts[-1][-1:]) and _UNSPACED.match(word)) else " "
        start = (spans[-1][1] if spans else 0) + len(space)
        parts.append(space + word)
        spans.append((start, start + len(word)))
    return Example("".join(parts), words=tuple(spans), tags=None if tags is None else tuple(tags), place=place)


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


def located(text: str, context: str, near: int | None) -> Answer:
    """Files often miss the answer's place by a few characters, or give none. Then whole words come first."""
    text = text.strip()
    if near is not None and context.startswith(text, near):
        return Answer(text, near)

    def rank(start: int) -> tuple[bool, int]:
        cuts_a_word = any(edge and _INSIDE_A_WORD.match(context, edge - 1) for edge in (start, start + len(text)))
        return cuts_a_word, abs(start - (near or 0))

    return Answer(text, min((found.start() for found in re.finditer(re.escape(text), context)), key=rank, default=None))
