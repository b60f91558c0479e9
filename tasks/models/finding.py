"""Find out what a model is for: from its task.json, or from the files of a model that was fine-tuned elsewhere."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig, PretrainedConfig

from ...common.errors import UserError
from ...data.tokenizer.load import loading
from ..kinds import KIND_NAMES, get_kind
from ..settings import WindowSettings
from ..slots.schema import SCHEMA, Schema, read_schema
from .adapters import SavedAdapter
from .model_files import read_json
from .spec import ADAPTER_CONFIG, FORMAT_VERSION, PLAN, SPEC, Backbone, Spec


def read_spec(name: str) -> Spec | None:
    """Read task.json, or return None if the model was not fine-tuned by bertforge."""
    path = Path(name, SPEC)
    if not path.exists():
        if Path(name, PLAN).exists():
            raise UserError(f"The fine-tuning in {name} is not finished. Repeat its command to resume it.")
        return None
    try:
        spec = Spec.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged, or from a newer bertforge. Copy it again, or upgrade.") from error
    if spec.format_version > FORMAT_VERSION:
        raise UserError(f"{path} has format {spec.format_version}. Upgrade bertforge.")
    has_schema = get_kind(spec.kind).slots and Path(name, SCHEMA).exists()
    return with_schema(spec, read_schema(Path(name, SCHEMA))) if has_schema else spec


def with_schema(spec: Spec, schema: Schema) -> Spec:
    kind = get_kind(spec.kind)
    if not kind.slots:
        raise UserError(f"A schema is for data.task=intent_slots or dialogue, and this task is {spec.kind}.")
    schema.require_known(kind.class_names(spec.labels) if kind.class_prefix else None, kind.slots(spec))
    return spec.model_copy(update={"slot_schema": schema})


def backbone_of(name: str) -> Backbone | None:
    """Return the backbone that a PEFT model names, without opening it."""
    if spec := read_spec(name):
        return spec.backbone
    if not (config := read_json(name, ADAPTER_CONFIG)):
        return None
    return Backbone(name=config.get("base_model_name_or_path") or "", revision=config.get("revision"), fingerprint="")


def find_spec(name: str, backbone: str | None = None) -> Spec | None:
    """Read task.json, or infer a Spec for a model fine-tuned elsewhere. Return None if there is no task head."""
    if spec := read_spec(name):
        return spec
    if named := backbone_of(name):
        return _spec_of_adapter(name, named, backbone or named.name)
    return _spec_of_config(_config(name))


def inferred_spec(kind: str, **fields: Any) -> Spec:
    overlap = WindowSettings().overlap
    return Spec(kind=kind, numbered=True, whole_markers=True, window=0, overlap=overlap, inferred=True, **fields)


def _config(name: str) -> PretrainedConfig:
    with loading(name, "model"):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)  # type: ignore[no-any-return]


def _spec_of_config(config: PretrainedConfig) -> Spec | None:
    for kind in KIND_NAMES:
        has_head = "".join(config.architectures or ()).endswith(get_kind(kind).head)
        if has_head and (fields := get_kind(kind).spec_of_config(config)) is not None:
            return inferred_spec(kind, **fields)
    return None


def _spec_of_adapter(name: str, backbone: Backbone, location: str) -> Spec:
    """An adapter does not store its labels. They come from a config.json beside it, or from its backbone's."""
    adapter = SavedAdapter(name)
    try:
        config = _config(name if read_json(name, "config.json") else location)
    except UserError as error:
        raise UserError(f"{name} needs its backbone. If that has moved, name it with --backbone. {error}") from error
    config.architectures = [adapter.architecture]
    if adapter.outputs not in (None, config.num_labels):
        config.num_labels = adapter.outputs
    spec = inferred_spec("embedding") if adapter.architecture.endswith("Model") else _spec_of_config(config)
    if spec is None:
        raise UserError(f"{name} is an adapter without a head for a task. Merge it into its backbone with peft first.")
    return spec.model_copy(update={"method": adapter.method, "backbone": backbone})
