"""The JSON bodies of requests and responses."""

from itertools import accumulate, chain
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, Field, create_model

from ..common.errors import UserError
from ..data.readers.records import without_surrogates
from ..tasks.examples import Example
from ..tasks.kinds import KIND_NAMES, get_kind
from ..tasks.request import Context
from .settings import MAX_REQUEST_CHARACTERS, MAX_REQUEST_TEXTS, MAX_TOP_K, counted_characters

TextList = Annotated[list[str], Field(min_length=1, max_length=MAX_REQUEST_TEXTS)]
Texts = str | TextList


class TooLarge(UserError):
    pass


class Question(Context):
    """Give `text`, `text` and `text_pair`, or `question` and `context`. Lists make a batch."""

    text: Texts | None = None
    text_pair: Texts | None = None
    question: Texts | None = None
    context: Texts | None = None
    task: str | None = Field(None, description="Default: the first task that the server was started with")
    top_k: int = Field(0, ge=0, le=MAX_TOP_K, description="List that many of a classifier's likeliest classes")

    @property
    def batched(self) -> bool:
        return any(isinstance(part, list) for part in (self.text, self.text_pair, self.question, self.context))

    def examples(self) -> list[Example]:
        """If one side is a single text and the other a list, pair the text with each item."""
        plain, qa = (self.text, self.text_pair), (self.question, self.context)
        first, second = plain if qa == (None, None) else qa
        if first is None or (qa != (None, None) and (plain != (None, None) or second is None)):
            raise UserError('Give "text", "text" and "text_pair", or "question" and "context".')
        if self.is_turn and (self.batched or second is not None):
            raise UserError('A turn of a dialogue has one "text", and the system\'s words in "system".')
        second = self.system if self.is_turn else second
        if len(counts := {len(part) for part in (first, second) if isinstance(part, list)} or {1}) > 1:
            raise UserError("The two lists must be equally long.")
        firsts, seconds = (part if isinstance(part, list) else [part] * max(counts) for part in (first, second))
        if any(total > MAX_REQUEST_CHARACTERS for total in accumulate(map(counted_characters, (*firsts, *seconds)))):
            raise TooLarge(f"A request is limited to {MAX_REQUEST_CHARACTERS:,} characters. Send less text.")
        return [
            self.added_to(Example(without_surrogates(text or ""), pair and without_surrogates(pair)))
            for text, pair in zip(firsts, seconds, strict=True)
        ]


def _with_fields(base: type[BaseModel], types: dict[str, Any]) -> Any:
    fields: dict[str, Any] = {name: (annotation | None, None) for name, annotation in types.items()}
    return create_model(base.__name__, __base__=base, **fields)


_KINDS = list(map(get_kind, KIND_NAMES))
_ANSWERS = {kind.answer_field: kind.answer_type for kind in _KINDS if kind.answer_field}
_ANSWERS |= {name: annotation for kind in _KINDS for name, annotation in kind.further_answers.items()}


class Correction(_with_fields(Question, _ANSWERS)):  # type: ignore[misc]
    """One input and its correct answer, given in the same field as in a prediction."""


class RankedClass(BaseModel):
    label: str
    probability: float


class Answer(_with_fields(BaseModel, dict(chain(*(kind.fields.items() for kind in _KINDS))))):  # type: ignore[misc]
    """A prediction. Only the fields of its kind of task are present."""

    top: list[RankedClass] | None = None
    confidence: float | None
    in_scope: float | None = Field(None, description="The probability that the text is like the training texts")
    defer: bool
    defer_reason: Literal["out_of_scope", "uncertain"] | None = None
    task: str
    version: str


class Answers(BaseModel):
    predictions: list[Answer]


class EmbeddingRequest(BaseModel, extra="forbid"):
    """A request of OpenAI's embeddings API. `model` names the task, and `input` must be text and not token ids."""

    input: Texts
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None


class RerankRequest(BaseModel, extra="forbid"):
    """A query, and the documents to sort by their relevance to it."""

    query: str
    documents: TextList = Field(validation_alias=AliasChoices("documents", "texts"))
    task: str | None = Field(None, validation_alias=AliasChoices("task", "model"))
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False


class NewModel(BaseModel, extra="forbid"):
    """Names of folders in the server's models folder."""

    model: str
    backbone: str | None = None


Facts = dict[str, Any]
