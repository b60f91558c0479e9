"""Check entities that a user has given by their characters, and turn them into an example's words and tags."""

from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ...common.errors import UserError
from ..examples import Example, Span
from .spans import Labelled, tags_of


class Entity(BaseModel, extra="forbid"):
    label: str
    start: int
    end: int
    text: str | None = None
    value: Any = Field(None, exclude=True, description="Of a slot with a type. It is ignored in a correction")


_ENTITIES = TypeAdapter(list[Entity])


def checked_spans(entities: Any, text: str) -> list[Labelled]:
    """Return the spans in the order of the text, without white space at their ends."""
    try:
        checked = _ENTITIES.validate_python(entities)
    except ValidationError as error:
        raise UserError("Each entity needs a label, a start and an end.") from error
    spans = sorted((Labelled(one.label, *_trimmed_span(one, text)) for one in checked), key=attrgetter("start"))
    if any(one.end > other.start for one, other in pairwise(spans)):
        raise UserError("Entities cannot overlap.")
    return spans


def with_spans(example: Example, spans: list[Labelled], are_entities: bool = True) -> Example:
    """An entity may begin or end inside a word, as in #VisitParis, which is then cut there."""
    edges, words = {edge for span in spans for edge in span[1:]}, list[Span]()
    for start, end in example.word_spans():
        words += pairwise([start, *(at for at in range(start + 1, end) if at in edges), end])
    return replace(example, words=tuple(words), tags=tuple(tags_of(words, spans, are_entities)))


def _trimmed_span(entity: Entity, text: str) -> Span:
    covered = text[entity.start : entity.end]
    if not 0 <= entity.start < entity.end <= len(text) or not covered.strip():
        raise UserError(f"An entity from {entity.start} to {entity.end} covers none of the {len(text)} characters.")
    if entity.text is not None and entity.text.strip() != covered.strip():
        raise UserError(
            f"An entity's text is not what stands from {entity.start} to {entity.end}. Offsets count Unicode "
            "characters from 0, in which an emoji is one, and the end is the first character after the entity."
        )
    start = entity.start + len(covered) - len(covered.lstrip())
    return start, start + len(covered.strip())
