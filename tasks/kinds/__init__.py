"""One module for each kind of task. docs/extending.md shows how to add one."""

import importlib
from typing import TYPE_CHECKING, Annotated, cast

from pydantic import AfterValidator

if TYPE_CHECKING:
    from .kind import Kind

# Each names a module here. Without data.task, a file is read as the first kind that recognises its labels.
KIND_NAMES = ["dialogue", "intent_slots", "embedding", "qa", "tagging", "multilabel", "regression", "classification"]


def get_kind(name: str) -> "Kind":
    """Import a kind on first use. Kinds import torch, and loading the settings must stay free of it."""
    return cast("Kind", importlib.import_module(f".{name}", __name__).KIND)


def _require_known(name: str) -> str:
    if name not in KIND_NAMES:
        raise ValueError(f"data.task={name[:80]} is not one of {', '.join(KIND_NAMES)}")
    return name


KindName = Annotated[str, AfterValidator(_require_known)]
