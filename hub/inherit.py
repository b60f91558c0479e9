"""Derive the model settings from the models that `model.init_from` and `distill.teacher` name."""

from contextlib import suppress
from typing import Any

from ..common.errors import UserError
from ..data.stream.mixture import open_mixture
from ..model.settings import ModelSettings
from ..train.checkpoint.format import list_checkpoints
from ..train.checkpoint.run_dir import RunDir, parse_run_name
from ..train.checkpoint.teacher import find_copy
from ..train.settings import Settings

# The other settings come from the source.
_OVERRIDABLE = {"init_from", "new_vocabulary", "dropout", "extension", "max_positions", "rope_base"}


def inherited_settings(planned: Settings, given: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """Merge `given`, the model section, with the source's settings.

    The source's shape overrides a recipe's. A key in `typed` was set by the user, so it must match the source,
    except for the number of layers.
    """
    name = given["init_from"] = str(given["init_from"])
    source = _saved_settings(planned, name)
    if source is None:
        from .init_from import source_settings  # imports transformers, which a resume does not need

        how_it_was_made = ModelSettings().model_dump(include={"extension", "new_vocabulary", "source_layers"})
        source = source_settings(name).model_copy(update=how_it_was_made)
        if source.roberta and given.get("new_vocabulary"):  # `transformers` counts its positions from the padding id
            offset = open_mixture(planned.data.corpus).vocabulary.pad + 1
            source = source.model_copy(update={"position_offset": offset})
    shape = source.model_dump()
    for key in typed - _OVERRIDABLE - {"layers"}:
        if given[key] != str(shape[key]) and _number(given[key]) != shape[key]:
            raise UserError(
                f"{name} has model.{key}={shape[key]}, and the shape follows from it. Leave the setting out."
            )
    longest = max(phase.seq_len for phase in planned.schedules.phases)
    chosen = {key: value for key, value in given.items() if key in _OVERRIDABLE} | _depth(source, given, typed)
    settings = shape | {"max_positions": max(source.max_positions, longest)} | chosen
    growth = (_number(settings["max_positions"]) or source.max_positions) / source.max_positions
    if growth < 1:
        raise UserError(f"{name} has {source.max_positions} positions. Leave model.max_positions out, or raise it.")
    if source.modern and "rope_base" not in chosen:
        # NTK-aware scaling: the slowest rotation covers the same angle over the new length, and the fastest stays.
        settings["rope_base"] = source.rope_base * growth ** (source.head_size / max(2, source.head_size - 2))
    return settings


def _depth(source: ModelSettings, given: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """Take the depth from the command, or from the config.yaml of a run whose command had one."""
    original = source.source_layers or source.layers
    layers = given.get("layers", original) if "layers" in typed or given.get("source_layers") else original
    return {"layers": layers, "source_layers": None if _number(layers) == original else original}


def teacher_settings(settings: Settings) -> ModelSettings:
    """Return the shape of distill.teacher, from the run's own copy if it has one."""
    if copy := find_copy(settings):
        shape = copy[1].model
    else:
        from .init_from import source_settings

        shape = source_settings(str(settings.distill.teacher))
    if (longest := max(phase.seq_len for phase in settings.schedules.phases)) > shape.max_positions:
        raise UserError(
            f"The teacher {settings.distill.teacher} has {shape.max_positions} positions, and the run has rows of "
            f"{longest}. Set data.seq_len={shape.max_positions}, or name another teacher."
        )
    return shape


def _saved_settings(planned: Settings, name: str) -> ModelSettings | None:
    """Return the model settings that this run, or the run it branches from, has already saved for this source."""
    origin = [parse_run_name(planned.run.origin)[0]] if planned.run.origin else []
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
