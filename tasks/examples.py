"""The `Example` that all kinds of task use, and helpers for entity tags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ..data.chinese import CHINESE

Span = tuple[int, int]  # in characters
Prediction = dict[str, Any]  # the fields of the task's kind, and "confidence"
OUTSIDE = "O"

WORD = re.compile(rf"[{CHINESE}]|[^\W{CHINESE}]+|\S")
_LETTER = rf"[^\W{CHINESE}]"  # Chinese has no spaces, so a word may begin or end at any of its characters
WORD_START, WORD_END = f"(?:(?<!{_LETTER})|(?!{_LETTER}))", f"(?:(?!{_LETTER})|(?<!{_LETTER}))"
# Chinese, Japanese, Thai, Lao, Burmese and Khmer are written without spaces.
_UNSPACED = re.compile(rf"[{CHINESE}\u3001-\u30ff\uff01-\uff5e\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_ENTITY_TAG = re.compile(r"([BIESMLU])[-_](.+)")


class Answer(NamedTuple):
    text: str
    start: int | None  # None if the context does not contain the text


State = Mapping[str, Any]  # a dialogue's value for each slot: a text, or {"text": ..., "value": ...} if it has a type
NO_STATE: State = {}


class Turn(NamedTuple):
    before: State = NO_STATE
    offer: State = NO_STATE  # the values that the system has just proposed
    after: State | None = None  # the true state, if it is known
    dialogue: str | None = None  # its id in a file, where the model's own state replaces `before` in a prediction

    def __hash__(self) -> int:
        return hash(self.dialogue)


@dataclass(frozen=True)
class Example:
    """`pair` is a second text: the context of a question, or in a dialogue what the system has said before `text`."""

    text: str
    pair: str | None = None
    label: str | float | None = None
    labels: tuple[str, ...] | None = None  # in multi-label classification
    negative: str | None = None  # for an embedder: a text that does not match `text`
    words: tuple[Span, ...] | None = None  # set if the file has already split the text into words
    tags: tuple[str, ...] | None = None
    answers: tuple[Answer, ...] | None = None  # empty for an unanswerable question
    turn: Turn | None = None
    time: datetime | None = field(default=None, compare=False)  # to which a date in the text is relative
    timezone: str | None = field(default=None, compare=False)
    generated: str = field(default="", compare=False)  # by which augmentation, if any
    location: str = field(default="", compare=False)  # such as "line 3", for messages
    id: str | None = field(default=None, compare=False)

    def word_spans(self) -> Sequence[Span]:
        return self.words or [word.span() for word in WORD.finditer(self.text)]

    def word_texts(self) -> list[str]:
        return [self.text[start:end] for start, end in self.word_spans()]

    def gaps(self) -> list[str]:
        return [self.text[one[1] : two[0]] for one, two in pairwise(self.word_spans())]

    def with_words(self, words: Sequence[str], tags: Sequence[str] | None, gaps: Sequence[str]) -> "Example":
        joined = tagged(words, tags, gaps=gaps)
        return replace(self, text=joined.text, words=joined.words, tags=joined.tags)


class TaskFile(NamedTuple):
    kind: str | None  # None if the file was read without labels
    examples: list[Example]
    classes: Sequence[str] = ()  # the class names, if the file stores its labels as numbers
    columns: Mapping[str, str] = {}  # the column of each role, such as "text", for the model to remember

    @property
    def pairs(self) -> bool:
        return self.examples[0].pair is not None


def tagged(
    words: Sequence[str], tags: Sequence[str] | None, location: str = "", gaps: Sequence[str] | None = None
) -> Example:
    """Join words into an example. `gaps` stand between them: by default a space, except in a script without spaces."""
    if gaps is None:
        by_character = all(len(word) == 1 for word in words) and any(map(_UNSPACED.match, words))  # 2008 is four words
        joined = (by_character or (_UNSPACED.match(one[-1:]) and _UNSPACED.match(two)) for one, two in pairwise(words))
        gaps = ["" if is_joined else " " for is_joined in joined]
    parts = [gap + word for gap, word in zip(["", *gaps], words, strict=False)]
    spans = tuple((end - len(word), end) for word, end in zip(words, accumulate(map(len, parts)), strict=True))
    return Example("".join(parts), words=spans, tags=None if tags is None else tuple(tags), location=location)


def marks_entities(tags: Sequence[str] | set[str]) -> bool:
    """Return whether all tags are entity tags such as B-PER or O, and not, for example, parts of speech."""
    return all(tag == OUTSIDE or _ENTITY_TAG.fullmatch(tag) for tag in tags)


def as_bio(tag: str) -> str:
    """Convert a BIOES, BILOU or BMES tag to BIO."""
    parts = _ENTITY_TAG.fullmatch(tag)
    return f"{'B' if parts[1] in 'BSU' else 'I'}-{parts[2]}" if parts else tag


def inside(tag: str) -> str:
    """Return the tag that continues `tag`: I-PER for B-PER."""
    return f"I-{tag[2:]}" if tag.startswith("B-") else tag


def text_of(value: Any) -> str:
    """Return a value of a dialogue's state as it was said."""
    return str(value["text"] if isinstance(value, dict) else value)


def whole_words(text: str) -> re.Pattern[str]:
    """Return a pattern that finds a text in any letter case, but not inside a word."""
    inner = r"\s+".join(map(re.escape, text.split())) or "(?!)"
    return re.compile(f"{WORD_START}{inner}{WORD_END}", re.IGNORECASE)
