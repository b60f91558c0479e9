"""The bodies of requests and answers."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..data.errors import UserError
from ..data.records import text_of
from ..tasks.examples import Example
from .settings import MAX_REQUEST_CHARACTERS, MAX_REQUEST_TEXTS

Texts = str | Annotated[list[str], Field(min_length=1, max_length=MAX_REQUEST_TEXTS)]


class TooLarge(UserError):
    pass


class Question(BaseModel, extra="forbid", allow_inf_nan=False):
    """Give `text`, `text` and `text_pair`, or `question` and `context`. Lists make a batch."""

    text: Texts | None = None
    text_pair: Texts | None = None
    question: Texts | None = None
    context: Texts | None = None
    task: str | None = Field(None, description="By default the first that the server was started with")

    @property
    def batched(self) -> bool:
        return any(isinstance(part, list) for part in (self.text, self.text_pair, self.question, self.context))

    def examples(self) -> list[Example]:
        """A single text goes with each of a list."""
        plain, asking = (self.text, self.text_pair), (self.question, self.context)
        first, second = plain if asking == (None, None) else asking
        if first is None or (asking != (None, None) and (plain != (None, None) or second is None)):
            raise UserError('Give "text", "text" and "text_pair", or "question" and "context".')
        if len(counts := {len(part) for part in (first, second) if isinstance(part, list)} or {1}) > 1:
            raise UserError("The two lists must be equally long.")
        firsts, seconds = (part if isinstance(part, list) else [part] * max(counts) for part in (first, second))
        if sum(len(text or "") for text in (*firsts, *seconds)) > MAX_REQUEST_CHARACTERS:
            raise TooLarge(f"A request may have {MAX_REQUEST_CHARACTERS:,} characters. Send fewer or shorter texts.")
        return [
            Example(str(text_of(text, "")), None if pair is None else str(text_of(pair, "")))
            for text, pair in zip(firsts, seconds, strict=True)
        ]


class Entity(BaseModel, extra="forbid"):
    label: str
    start: int
    end: int
    text: str | None = None


class Correction(Question):
    """One input, and its right answer in the field that a prediction has it in."""

    label: str | int | None = None
    value: float | None = None
    entities: list[Entity] | None = None
    answer: str | None = None


class Answer(BaseModel):
    """It has the fields of its task's kind."""

    label: str | None = None
    value: float | None = None
    entities: list[Entity] | None = None
    tags: list[str] | None = None
    answer: str | None = None
    start: int | None = None
    end: int | None = None
    confidence: float | None
    defer: bool
    task: str
    version: str


class Answers(BaseModel):
    predictions: list[Answer]


class NewModel(BaseModel, extra="forbid"):
    """Names of folders in the server's models folder."""

    model: str
    backbone: str | None = None


Facts = dict[str, Any]
