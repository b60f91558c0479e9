"""Load the settings of a pretraining run from a recipe and overrides."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.errors import UserError
from ..common.files import local_path
from ..common.settings import Overrides, flatten, parse_overrides, require_known, validate_sections
from ..data.settings import DataSettings
from ..data.stream.mixture import parse_mixture
from ..model.settings import MAX_POSITIONS
from ..train.settings import Provenance, Settings
from .budget import limit_epochs, steps_for_epochs, steps_for_tokens
from .reader import read_recipe, shipped_recipes
from .stored import kept_values, newest_record, remark_on_kept

BUDGETS = {"train.steps", "train.tokens", "train.epochs"}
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
    if len(budgets := sorted(BUDGETS & values.keys())) > 1:
        raise UserError(f"{' and '.join(budgets)} both say how long to train. Give one of them.")
    corpora = parse_mixture(Path(str(values.get("data.corpus", DataSettings().corpus))))
    corpus_name = "+".join(path.absolute().name for path, _ in corpora)[:100]
    values.setdefault("run.dir", Path("runs", f"{Path(recipe).stem}-{corpus_name}"))

    given = {*changes, *replaced, *([] if shipped else in_recipe)}
    provenance = Provenance(
        shipped_recipe=recipe if shipped else None, given=sorted(given | BUDGETS if given & BUDGETS else given)
    )
    record = newest_record(Path(str(values["run.dir"])))
    kept = kept_values(record, provenance) if record else {}

    def new_run() -> tuple[Settings, list[str]]:
        settings = _resolve(values, changes)
        return limit_epochs(settings, "eval.every" in given) if shipped and not given & BUDGETS else (settings, [])

    if record is None:
        settings, remarks = new_run()
    else:
        dropped = BUDGETS if BUDGETS & kept.keys() else set()
        merged = {name: value for name, value in values.items() if name not in dropped} | kept
        settings, remarks = _resolve(merged, changes, format_1_order=not record.legs), []
        with suppress(UserError):  # today's recipe need not suit this run at all
            today, _ = new_run()
            remarks = remark_on_kept(settings, today) if kept else []
            settings = settings.model_copy(update={"eval": today.eval})
    if settings.distill.teacher:
        from ..hub.inherit import teacher_settings  # imports torch

        settings = settings.model_copy(update={"teacher": teacher_settings(settings)})
    return settings.model_copy(update={"provenance": provenance.model_copy(update={"remarks": remarks})})


def _replaced_by(changes: dict[str, Any]) -> set[str]:
    """Steps, tokens and epochs replace each other, and a seq_len or a batch size applies to every phase."""
    replaced = set(BUDGETS) if BUDGETS & changes.keys() else set()
    for name in {"data.seq_len", "train.global_batch"} & changes.keys():
        replaced |= {f"{phase}.{name.split('.')[1]}" for phase in _LATER_PHASES}
    return replaced


def _resolve(values: dict[str, Any], changes: dict[str, Any], format_1_order: bool = False) -> Settings:
    """Fill in the source model's shape and the number of steps."""
    values = dict(values)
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
    return validate_sections(Settings, values)


def _inherited_from_source(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    from ..hub.inherit import inherited_settings  # imports torch

    # The model section cannot be validated until the source model is read, so validate the rest with a placeholder.
    others = {name: value for name, value in values.items() if not name.startswith("model.")}
    placeholder = {"model.init_from": "source", "model.arch": "bert", "model.max_positions": MAX_POSITIONS}
    planned = validate_sections(Settings, others | placeholder)
    given = {name.removeprefix("model."): value for name, value in values.items() if name.startswith("model.")}
    typed = {name.removeprefix("model.") for name in changes if name.startswith("model.")}
    return {f"model.{key}": value for key, value in inherited_settings(planned, given, typed).items()}
