"""Parse, validate and compare settings, which are grouped in sections and named section.key."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from .errors import UserError, suggestion

Overrides = Sequence[str] | Mapping[str, object]  # ["train.steps=100"] or {"train.steps": 100}
Changes = dict[str, tuple[Any, Any]]  # the old and the new value of each name
Sections = TypeVar("Sections", bound=BaseModel)


def flatten(settings: BaseModel) -> dict[str, Any]:
    sections = settings.model_dump(mode="json")
    return {f"{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}


def compare(before: Mapping[str, Any], now: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> Changes:
    """Find the settings that changed, skipping names that start with a prefix in `ignored`."""
    names = (name for name in now if not name.startswith(ignored))
    return {name: (before.get(name), now[name]) for name in names if before.get(name) != now[name]}


def list_changes(changes: Changes) -> str:
    return "".join(f"  {name}: {before} -> {now}\n" for name, (before, now) in changes.items())


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {name: None if value is None else str(value) for name, value in overrides.items()}
    values = {}
    for override in overrides:
        name, equals, value = override.partition("=")
        if not equals or not value:
            raise UserError(f"'{override}' is not of the form section.key=value, as in train.steps=1000.")
        values[name] = None if value == "null" else value
    return values


def require_known(names: Iterable[str], known: list[str], command: str) -> None:
    for name in names:
        if name not in known:
            same_key = [full for full in known if full.split(".")[1] == name.split(".")[-1]]
            hint = f" Did you mean {same_key[0]}?" if same_key else suggestion(name, known)
            raise UserError(f"There is no setting {name}.{hint or f' `bertforge {command} --help` lists them.'}")


def validate_sections(kind: type[Sections], values: dict[str, Any]) -> Sections:
    sections: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        section, key = name.split(".")
        sections.setdefault(section, {})[key] = value
    try:
        return kind.model_validate(sections)
    except ValidationError as error:
        # A setting with two types, such as a number or "auto", fails once per type. Report only its first error.
        problems = {problem["loc"][:2]: problem for problem in reversed(error.errors())}
        raise UserError("\n".join(map(_explain, reversed(problems.values())))) from error


def load_sections(kind: type[Sections], overrides: Overrides, command: str) -> Sections:
    """Apply overrides to the defaults, for the commands that take no recipe."""
    values = parse_overrides(overrides)
    require_known(values, list(flatten(kind())), command)
    return validate_sections(kind, values)


def _explain(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    return f"{'.'.join(map(str, problem['loc'][:2]))}={str(problem['input'])[:80]}: {problem['msg']}."
