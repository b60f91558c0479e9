"""A schema says which slots each intent needs and allows, how they depend on each other, and what their types are."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from ...common.errors import UserError, suggestion

SCHEMA = "schema.yaml"  # in a model's folder
MAX_SCHEMA_BYTES = 2**18

SlotType = Literal["text", "date", "past_date", "future_date", "time", "number", "money"]
TIME_TYPES = ("date", "past_date", "future_date", "time")


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError("this is no time zone. Give a name such as Asia/Shanghai or UTC") from error
    return name


def _as_list(names: Any) -> Any:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


TimeZone = Annotated[str, Field(max_length=64), AfterValidator(_known_zone)]
Names = Annotated[list[str], BeforeValidator(_as_list)]


class _Part(BaseModel, extra="forbid", frozen=True):
    @model_validator(mode="before")
    @classmethod
    def _empty_if_blank(cls, given: Any) -> Any:
        return given or {}


class Slot(_Part, frozen=True):
    type: Annotated[SlotType, BeforeValidator(lambda name: str(name).lower())] = "text"
    values: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return (
            given if not given or isinstance(given, dict) else {"type" if isinstance(given, str) else "values": given}
        )

    @property
    def has_value(self) -> bool:
        return self.type != "text" or bool(self.values)


class Intent(_Part, frozen=True):
    required: Names = []
    allowed: Names | None = None  # besides the required ones; None allows every slot
    only_with: dict[str, Names] = {}
    only_after: dict[str, Names] = {}

    def allows(self, slot: str) -> bool:
        return self.allowed is None or slot in self.allowed or slot in self.required

    def counting(self, slots: list[str]) -> list[int]:
        """Return the indices of the slots that count. They are in the order of the text."""
        kept = [index for index, slot in enumerate(slots) if self.allows(slot)]
        while True:  # a slot that goes may take others with it
            first = {slots[index]: index for index in reversed(kept)}
            left = [index for index in kept if self._is_supported(slots[index], index, first)]
            if left == kept:
                return kept
            kept = left

    def missing(self, filled: Collection[str]) -> list[str]:
        return [slot for slot in self.required if slot not in filled]

    def slot_names(self) -> set[str]:
        rules = (*self.only_with.items(), *self.only_after.items())
        return {*self.required, *(self.allowed or ()), *(name for slot, others in rules for name in (slot, *others))}

    def _is_supported(self, slot: str, index: int, first: Mapping[str, int]) -> bool:
        is_with = all(other in first for other in self.only_with.get(slot, ()))
        return is_with and all(first.get(other, index) < index for other in self.only_after.get(slot, ()))


class Schema(_Part, frozen=True):
    intents: dict[str, Intent] = {}
    slots: dict[str, Slot] = {}
    timezone: TimeZone | None = None
    currency: Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)] | None = None
    source: str = Field("", exclude=True)  # the file's text, which is saved as it is, with its comments

    def intent(self, name: str | None) -> Intent:
        return self.intents.get(name or "") or Intent()

    def slot(self, name: str) -> Slot:
        return self.slots.get(name) or Slot()

    @property
    def has_times(self) -> bool:
        return any(slot.type in TIME_TYPES for slot in self.slots.values())

    def require_known(self, intents: list[str] | None, slots: list[str]) -> None:
        """A misspelt name would otherwise switch a rule off, or drop a slot from every prediction."""
        if intents is not None:
            _require_among("intent", self.intents, intents)
        _require_among("slot", {*self.slots}.union(*(one.slot_names() for one in self.intents.values())), slots)


def _require_among(what: str, names: Iterable[str], known: list[str]) -> None:
    if unknown := sorted({*names} - {*known}):
        hint = suggestion(unknown[0], known) or " Remove it, or add examples of it."
        raise UserError(f"The schema has the {what} {unknown[0][:80]}, which the training data lacks.{hint}")


class _Loader(yaml.BaseLoader):
    """Reads every value as text, so that `no` is not False, and refuses a repeated key, which YAML would overwrite."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        for name, count in Counter(str(key.value) for key, _ in node.value).most_common(1):
            if count > 1:
                raise yaml.MarkedYAMLError(problem=f"{name[:80]} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def read_schema(path: Path) -> Schema:
    from ...data.readers.records import read_text, take_text

    source = take_text(read_text(path, "utf-8"), MAX_SCHEMA_BYTES + 1)
    if len(source) > MAX_SCHEMA_BYTES:
        raise UserError(f"{path} is over the limit of 256 KiB for a schema.")
    if not source.strip():
        raise UserError(f"The schema {path} is empty. Write one, or remove the file.")
    try:
        given = yaml.load(source.expandtabs(2).replace("\xa0", " "), _Loader)
        given = _from_services(given) if isinstance(given, list) else given or {}
        return Schema.model_validate(given).model_copy(update={"source": source})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))[:200] or "the file"
        raise UserError(f"In the schema {path}, {where}: {problem['msg']}. See docs/help-desk.md.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(
            f"The schema {path} is not valid YAML in UTF-8: {' '.join(str(error).split())[:300]}"
        ) from error
    except (KeyError, TypeError) as error:
        raise UserError(f"The schema {path} is a list, and must have `intents` or `slots`.") from error


def _from_services(services: list[Any]) -> dict[str, Any]:
    """Read the layout of the Schema-Guided Dialogue data set. Slots that only hold results are left out."""
    intents = {
        intent["name"]: {"required": intent["required_slots"], "allowed": list(intent["optional_slots"])}
        for service in services
        for intent in service["intents"]
    }
    used = {name for intent in intents.values() for names in intent.values() for name in names}
    slots = (slot for service in services for slot in service["slots"] if slot["name"] in used)
    values = {slot["name"]: slot["possible_values"] for slot in slots if slot["is_categorical"] == "true"}
    return {"intents": intents, "slots": values}
