"""Read a shipped recipe or a YAML file."""

from collections.abc import Hashable
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ..common.errors import UserError, suggestion

MAX_RECIPE_BYTES = 100_000


def shipped_recipes() -> list[str]:
    names = (entry.name for entry in files("bertforge.recipes").iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys. Plain YAML lets a second `train:` silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_recipe(recipe: str) -> dict[str, Any]:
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
