"""Load the settings of a pretraining run from a recipe and overrides."""

import re
from collections.abc import Hashable, Sequence
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ..common.errors import UserError, suggestion
from ..common.settings import Overrides, flatten, parse_overrides, require_known, validate_sections
from ..data.settings import DataSettings
from ..data.stream.mixture import open_mixture, parse_mixture
from ..model.settings import MAX_POSITIONS
from ..train.settings import Settings

MAX_RECIPE_BYTES = 100_000
_BUDGETS = {"train.steps", "train.tokens", "train.epochs"}
_LATER_PHASES = ("phase2", "phase3")
_REQUIRED = "???"
_MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "G": 10**9, "T": 10**12}
_MAX_TOKENS = 10**15


def shipped_recipes() -> list[str]:
    names = (entry.name for entry in files("bertforge.recipes").iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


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
    changes = parse_overrides(overrides)
    values = _apply_overrides(_read_recipe(recipe), changes)
    require_known(values, setting_names(), "pretrain")
    for name, value in values.items():
        if value == _REQUIRED:
            raise UserError(f"The recipe {recipe} needs {name}. Add it to the command, as {name}=...")
        if str(value).startswith("~/"):
            values[name] = str(Path(value).expanduser())
    if len(budgets := sorted(_BUDGETS & values.keys())) > 1:
        raise UserError(f"{' and '.join(budgets)} both say how long to train. Give one of them.")
    tokens, epochs = values.pop("train.tokens", None), values.pop("train.epochs", None)
    if epochs is not None and values.get("run.from"):
        raise UserError(
            "A branch continues its source run's step count, so the epochs in train.epochs would not be its own. "
            "Give train.steps, or start a new run from those weights with model.init_from instead of run.from."
        )
    corpora = parse_mixture(Path(str(values.get("data.corpus", DataSettings().corpus))))
    corpus_name = "+".join(path.absolute().name for path, _ in corpora)[:100]
    values.setdefault("run.dir", Path("runs", f"{Path(recipe).stem}-{corpus_name}"))
    if values.get("model.init_from"):
        values |= _inherited_from_source(values, changes)
    settings = validate_sections(Settings, values)
    if tokens is None and epochs is None:
        return settings
    budget = _token_count(tokens) if epochs is None else _epoch_tokens(epochs, settings)
    return validate_sections(Settings, values | {"train.steps": settings.steps_for(budget)})


def _apply_overrides(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply overrides. Steps, tokens and epochs replace each other; a seq_len or batch size applies to every phase."""
    replaced = set(_BUDGETS) if _BUDGETS & changes.keys() else set()
    for name in {"data.seq_len", "train.global_batch"} & changes.keys():
        replaced |= {f"{phase}.{name.split('.')[1]}" for phase in _LATER_PHASES}
    return {name: value for name, value in values.items() if name not in replaced} | changes


def _inherited_from_source(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    from ..hub.inherit import inherited_settings  # imports torch

    # The model section cannot be validated until the source model is read, so validate the rest with a placeholder.
    others = {name: value for name, value in values.items() if not name.startswith("model.")}
    placeholder = {"model.init_from": "source", "model.arch": "bert", "model.max_positions": MAX_POSITIONS}
    planned = validate_sections(Settings, others | placeholder)
    given = {name.removeprefix("model."): value for name, value in values.items() if name.startswith("model.")}
    typed = {name.removeprefix("model.") for name in changes if name.startswith("model.")}
    return {f"model.{key}": value for key, value in inherited_settings(planned, given, typed).items()}


def _epoch_tokens(value: object, settings: Settings) -> int:
    if not re.fullmatch(r"\d{0,6}\.?\d+", str(value)) or not float(str(value)):
        raise UserError(f"train.epochs={str(value)[:80]} is not a number above 0, such as 3 or 0.5.")
    manifests = [corpus.manifest for corpus in open_mixture(settings.data.corpus).corpora]
    # Each document also takes a [CLS] and a [SEP].
    per_epoch = sum(manifest.count_tokens("train") + 2 * manifest.count_documents("train") for manifest in manifests)
    return max(1, round(float(str(value)) * per_epoch))


def _token_count(value: object) -> int:
    parts = re.fullmatch(r"(\d+\.?\d*(?:E\+?\d\d?)?) ?([KMBGT]?)", re.sub(r"_|,(?=\d{3})", "", str(value)).upper())
    count = int(Decimal(parts[1]) * _MULTIPLES[parts[2]]) if parts else 0
    if not 0 < count <= _MAX_TOKENS:
        raise UserError(f"train.tokens={str(value)[:80]} is not a count from 1 to 1e15, such as 500M, 2.5B or 3e10.")
    return count


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys. Plain YAML lets a second `train:` silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read_recipe(recipe: str) -> dict[str, Any]:
    """Read a shipped recipe or a YAML file into a flat dict whose keys are section.key."""
    shipped = shipped_recipes()
    source = files("bertforge.recipes") / f"{recipe}.yaml" if recipe in shipped else Path(recipe)
    if not source.is_file():
        raise UserError(
            f"There is no recipe {recipe}.{suggestion(recipe, shipped)} "
            f"Give one of {', '.join(shipped)}, or a YAML file."
        )
    with source.open("rb") as file:
        text = file.read(MAX_RECIPE_BYTES + 1)
    if len(text) > MAX_RECIPE_BYTES:
        raise UserError(f"{recipe} is too large to be a recipe. A corpus is named with data.corpus=DIR.")
    try:
        sections = yaml.load(text, _UniqueKeyLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{recipe} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(sections, dict):
        raise UserError(f"{recipe} holds no settings. A recipe has sections such as `train:`, with keys below them.")
    values = {}
    for section, keys in sections.items():
        if isinstance(keys, dict):
            values.update({f"{section}.{key}": value for key, value in keys.items()})
        elif keys is not None:
            values[str(section)] = keys
    if isinstance(corpora := values.get("data.corpus"), list | dict):
        weighted = (f"{path}:{weight}" for path, weight in corpora.items()) if isinstance(corpora, dict) else corpora
        values["data.corpus"] = ",".join(map(str, weighted))
    for name, value in values.items():
        if isinstance(value, list | dict):
            raise UserError(f"{name} in {recipe} must be a single value.")
    return values
