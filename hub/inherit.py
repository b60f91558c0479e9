"""The model settings that follow from `model.init_from`."""

from contextlib import suppress
from typing import Any

from ..common.errors import UserError
from ..model.settings import ModelSettings
from ..train.checkpoint.format import list_checkpoints
from ..train.checkpoint.run_dir import RunDir, run_and_step
from ..train.settings import Settings

_CHOICES = {"init_from", "dropout", "extension", "max_positions", "rope_base"}  # all else is the source's shape


def inherited_settings(planned: Settings, given: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """`given` is the model's section. A recipe's shape gives way to the source's; one that was `typed` must agree."""
    name = given["init_from"] = str(given["init_from"])
    source = _on_record(planned, name)
    if source is None:
        from .init_from import source_settings  # imports transformers, which a resume does without

        source = source_settings(name).model_copy(update={"extension": ModelSettings().extension})
    shape = source.model_dump()
    for key in typed - _CHOICES:
        if given[key] != str(shape[key]) and _number(given[key]) != shape[key]:
            raise UserError(
                f"{name} has model.{key}={shape[key]}, and the shape follows from it. Leave the setting out."
            )
    longest = max(phase.seq_len for phase in planned.schedules.phases)
    chosen = {key: value for key, value in given.items() if key in _CHOICES}
    settings = shape | {"max_positions": max(source.max_positions, longest)} | chosen
    growth = (_number(settings["max_positions"]) or source.max_positions) / source.max_positions
    if growth < 1:
        raise UserError(f"{name} has {source.max_positions} positions. Leave model.max_positions out, or raise it.")
    if source.modern and "rope_base" not in chosen:
        # The slowest rotation then turns as far over the new length as it did over the old, and the fastest stays.
        settings["rope_base"] = source.rope_base * growth ** (source.head_size / max(2, source.head_size - 2))
    return settings


def _on_record(planned: Settings, name: str) -> ModelSettings | None:
    """What the run, or the run that it branches from, has already made of this source."""
    origin = [run_and_step(planned.run.origin)[0]] if planned.run.origin else []
    for run in (RunDir(planned.run.dir), *origin):
        for checkpoint in reversed(list_checkpoints(run.checkpoints)):
            with suppress(OSError, ValueError):  # damage is reported when the run is opened
                if (model := checkpoint.record().settings.model).init_from == name:
                    return model
    return None


def _number(value: object) -> float | None:
    with suppress(ValueError):
        return float(str(value))
    return None
