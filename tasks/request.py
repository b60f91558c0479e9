"""What a caller may send beside a text: its time, and the turn of a dialogue. The server and the API both take it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from ..common.errors import UserError
from .examples import Example, Turn
from .slots.schema import TimeZone

MAX_SLOTS, LONGEST_SLOT_TEXT = 1_000, 10_000


def _plausible(time: datetime) -> datetime:
    if not 1971 <= time.year <= 2200:
        raise ValueError("the year must be from 1971 to 2200")
    return time


Time = Annotated[datetime, AfterValidator(_plausible)]
_Text = Annotated[str, Field(max_length=LONGEST_SLOT_TEXT)]  # with a limit, pydantic also refuses a lone surrogate


class TypedValue(BaseModel, extra="forbid", allow_inf_nan=False):
    text: _Text
    value: _Text | int | float | dict[_Text, _Text | int | float | None] | None = None


_State = Annotated[dict[_Text, _Text | TypedValue | None], Field(max_length=MAX_SLOTS)]


class Context(BaseModel, extra="forbid", allow_inf_nan=False):
    time: Time | None = Field(None, description="When the text was written, in ISO 8601. Default: now")
    timezone: TimeZone | None = Field(None, description="The writer's, such as Asia/Shanghai")
    system: str | None = Field(None, description="In a dialogue: what the system has just said")
    state: _State | None = Field(None, description="In a dialogue: the state of the last prediction")
    offer: _State | None = Field(None, description="In a dialogue: the values that the system has just proposed")

    @property
    def is_turn(self) -> bool:
        return (self.system, self.state, self.offer) != (None, None, None)

    def added_to(self, example: Example) -> Example:
        states: dict[str, Any] = self.model_dump(include={"state", "offer"})
        turn = Turn(states["state"] or {}, states["offer"] or {}) if self.is_turn else None
        return replace(example, turn=turn, time=self.time, timezone=self.timezone)


class _TextInContext(Context):
    text: str


Input = str | tuple[str, str] | Mapping[str, Any]


def as_example(given: Input) -> Example:
    if not isinstance(given, Mapping):
        return Example(given) if isinstance(given, str) else Example(*given)
    try:
        checked = _TextInContext.model_validate(given)
    except ValidationError as error:
        raise UserError(f"In an input, {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from error
    return checked.added_to(Example(checked.text, checked.system))
