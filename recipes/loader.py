"""Load the settings of a pretraining run from a recipe and overrides."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.errors import UserError
from ..common.files import local_path
from ..common.settings import Changes, Overrides, compare, flatten, parse_overrides, require_known, validate_sections
from ..data.settings import DataSettings
from ..data.stream.mixture import parse_mixture
from ..model.settings import MAX_POSITIONS
from ..train.settings import FREE_ON_RESUME, Provenance, Settings
from .budget import limit_epochs, steps_for_epochs, steps_for_tokens
from .reader import read_recipe, shipped_recipes

if TYPE_CHECKING:
    from ..train.checkpoint.format import Record

_BUDGETS = {"train.steps", "train.tokens", "train.epochs"}
_LATER_PHASES = ("phase2", "phase3")
_PATHS = ("run.dir", "run.from", "train.deepspeed_config")
_REQUIRED = "???"


def setting_names() -> list[str]:
    names = list(flatten(Settings.model_validate({"run": {"dir": "."}})))
    after = names.index("train.steps") + 1
    return [*names[:after], "train.tokens", "train.epochs", *names[after:]]  # resolved to train.steps on loading


def split_arguments(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """Split `[RECIPE] [section.key=value ...]` into the recipe and the overrides."""
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        return arguments[0], list(arguments[1:])
    return None, list(arguments)


def load_settings(recipe: str, overrides: Overrides) -> Settings:
    changes, in_recipe = parse_overrides(overrides), read_recipe(recipe)
    replaced, shipped = _replaced_by(changes), recipe in shipped_recipes()
    values = {name: value for name, value in in_recipe.items() if name not in replaced} | changes
    require_known(values, setting_names(), "pretrain")
    for name, value in values.items():
        if value == _REQUIRED:
            raise UserError(f"The recipe {recipe} needs {name}. Add it to the command, as {name}=...")
        if str(value).startswith("~/"):
            values[name] = str(Path(value).expanduser())
        if name in _PATHS:
            local_path(str(value))
    if len(budgets := sorted(_BUDGETS & values.keys())) > 1:
        raise UserError(f"{' and '.join(budgets)} both say how long to train. Give one of them.")
    corpora = parse_mixture(Path(str(values.get("data.corpus", DataSettings().corpus))))
    corpus_name = "+".join(path.absolute().name for path, _ in corpora)[:100]
    values.setdefault("run.dir", Path("runs", f"{Path(recipe).stem}-{corpus_name}"))

    given = {*changes, *replaced, *([] if shipped else in_recipe)}
    provenance = Provenance(
        shipped_recipe=recipe if shipped else None, given=sorted(given | _BUDGETS if given & _BUDGETS else given)
    )
    record = _newest_record(Path(str(values["run.dir"])))
    resolve = partial(_resolve, changes, shipped and not given & _BUDGETS, record is not None and not record.legs)
    if kept := _kept_values(record, provenance) if record else {}:
        dropped = _BUDGETS if "train.steps" in kept else set()
        settings, remarks = resolve({name: values[name] for name in values.keys() - dropped} | kept, resumed=True)
        with suppress(UserError):  # today's recipe need not suit this run at all
            remarks = _remark_on_kept(compare(flatten(settings), flatten(resolve(values)[0])))
    else:
        settings, remarks = resolve(values)
    return settings.model_copy(update={"provenance": provenance.model_copy(update={"remarks": remarks})})


def _replaced_by(changes: dict[str, Any]) -> set[str]:
    """Steps, tokens and epochs replace each other, and a seq_len or a batch size applies to every phase."""
    replaced = set(_BUDGETS) if _BUDGETS & changes.keys() else set()
    for name in {"data.seq_len", "train.global_batch"} & changes.keys():
        replaced |= {f"{phase}.{name.split('.')[1]}" for phase in _LATER_PHASES}
    return replaced


def _resolve(
    changes: dict[str, Any], shipped_budget: bool, format_1_order: bool, values: dict[str, Any], resumed: bool = False
) -> tuple[Settings, list[str]]:
    """Fill in the source model's shape and the number of steps. Return any remarks too."""
    values, remarks = dict(values), list[str]()
    tokens, epochs = values.pop("train.tokens", None), values.pop("train.epochs", None)
    if epochs is not None and values.get("run.from"):
        raise UserError(
            "A branch continues its source run's step count, so the epochs in train.epochs would not be its own. "
            "Give train.steps, or start a new run from those weights with model.init_from instead of run.from."
        )
    if values.get("model.init_from"):
        values |= _inherited_from_source(values, changes)
    settings = validate_sections(Settings, values)
    if tokens is not None:
        values["train.steps"] = steps_for_tokens(settings, tokens)
    elif epochs is not None:
        values["train.steps"] = steps_for_epochs(settings, epochs, format_1_order)
    elif shipped_budget and not resumed:
        values["train.steps"], remarks = limit_epochs(settings)
    return validate_sections(Settings, values), remarks


def _newest_record(folder: Path) -> "Record | None":
    if not (folder / "checkpoints").is_dir():
        return None
    from ..train.checkpoint.run_dir import RunDir  # imports torch

    return RunDir(folder).newest_record()


def _kept_values(record: "Record", now: Provenance) -> dict[str, Any]:
    """Return the stored settings that define the run and that came, then as now, from a shipped recipe or a default."""
    before = record.provenance or now  # format 1 did not record it
    if before.shipped_recipe != now.shipped_recipe:
        return {}
    stored, given = flatten(record.settings), {*before.given, *now.given}
    return {name: value for name, value in stored.items() if name not in given and not name.startswith(FREE_ON_RESUME)}


def _remark_on_kept(changes: Changes) -> list[str]:
    kept = ", ".join(f"{name}={stored} (not {today})" for name, (stored, today) in changes.items())
    return [f"The run keeps the settings that it began with, where a new run would get others: {kept}."] if kept else []


def _inherited_from_source(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    from ..hub.inherit import inherited_settings  # imports torch

    # The model section cannot be validated until the source model is read, so validate the rest with a placeholder.
    others = {name: value for name, value in values.items() if not name.startswith("model.")}
    placeholder = {"model.init_from": "source", "model.arch": "bert", "model.max_positions": MAX_POSITIONS}
    planned = validate_sections(Settings, others | placeholder)
    given = {name.removeprefix("model."): value for name, value in values.items() if name.startswith("model.")}
    typed = {name.removeprefix("model.") for name in changes if name.startswith("model.")}
    return {f"model.{key}": value for key, value in inherited_settings(planned, given, typed).items()}
