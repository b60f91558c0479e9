"""Open a task model, or build a new one on an encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
import transformers
from torch import nn
from transformers import PreTrainedModel

from ...common.errors import UserError
from ...data.tokenizer.load import load_tokenizer, loading
from ..kinds import get_kind
from .adapters import SavedAdapter
from .finding import find_spec
from .methods import apply_method, backbone_weights
from .model_files import read_json
from .neighbours import Neighbours
from .positions import longest_input
from .shortcuts import predict_with_onednn, skip_unread_tokens
from .spec import ADAPTER_CONFIG, MODULES, OWN_WEIGHTS, Backbone, Spec
from .task_model import TaskModel, fingerprint_of, plain_name

# Frozen weights by (backbone fingerprint, device, name), so that PEFT models on one backbone share their tensors.
_FROZEN: WeakValueDictionary[tuple[str, str, str], nn.Parameter] = WeakValueDictionary()


def open_task_model(
    name: str, device: torch.device, backbone: str | None = None, share: bool = False, spec: Spec | None = None
) -> TaskModel:
    """`backbone` is the new location of a PEFT model's backbone. With `share`, models reuse one copy of it."""
    spec = spec or find_spec(name, backbone)
    if spec is None:
        raise UserError(f"{name} has no head for a task. Give it one with `bertforge finetune`.")
    if spec.backbone:
        return _open_peft_model(name, device, backbone, share, spec)
    hf_model, not_loaded = _load_hf_model(name, None, spec)
    if not_loaded:
        raise UserError(f"{name} lacks weights, such as {min(not_loaded)}. Copy it again, or fine-tune it.")
    return _assemble(hf_model.to(device), [name], spec, device)


def _open_peft_model(name: str, device: torch.device, moved_to: str | None, share: bool, spec: Spec) -> TaskModel:
    assert spec.backbone is not None
    source = moved_to or spec.backbone.name
    try:
        hf_model, not_loaded = _load_hf_model(source, None if moved_to else spec.backbone.revision, spec)
    except UserError as error:
        raise UserError(f"{name} needs its backbone. If that has moved, name it with --backbone. {error}") from error
    fingerprint = fingerprint_of(backbone_weights(hf_model))
    if spec.backbone.fingerprint not in ("", fingerprint):
        raise UserError(f"{source} has other weights than {name} was trained on. Name its backbone with --backbone.")
    if not spec.backbone.fingerprint:
        spec = spec.model_copy(update={"backbone": _backbone(source, hf_model, fingerprint)})
    adapter = SavedAdapter(name) if read_json(name, ADAPTER_CONFIG) else None
    if adapter and (lacking := adapter.lacking(not_loaded)):
        raise UserError(f"Neither {name} nor {source} has {min(lacking)}. Train it with that in modules_to_save.")
    hf_model.to(device)
    if share and not (adapter and adapter.changes_the_backbone):
        for key, weight in backbone_weights(hf_model).items():
            module, _, attribute = key.rpartition(".")
            shared = _FROZEN.setdefault((fingerprint, str(device), key), weight)
            setattr(hf_model.base_model.get_submodule(module), attribute, shared)
    model = _assemble(hf_model, (name, source), spec, device, adapter.config if adapter else None)
    if adapter:
        adapter.load_into(model.net)
    else:
        model.load_trainable(Path(name, OWN_WEIGHTS))
    return model


def new_task_model(name: str, spec: Spec, device: torch.device) -> TaskModel:
    """Put a task head on an encoder. An existing head of the right shape is kept."""
    hf_model, not_loaded = _load_hf_model(name, None, spec)
    weights = backbone_weights(hf_model)
    if missing := {key.removeprefix(f"{hf_model.base_model_prefix}.") for key in not_loaded} & weights.keys():
        raise UserError(f"{name} lacks weights of its encoder, such as {min(missing)}. Copy it again.")
    if spec.method.is_peft:
        spec = spec.model_copy(update={"backbone": _backbone(name, hf_model, fingerprint_of(weights))})
    return _assemble(hf_model, [name], spec, device)


def _backbone(name: str, hf_model: PreTrainedModel, fingerprint: str) -> Backbone:
    source = str(Path(name).resolve()) if Path(name).exists() else name
    return Backbone(name=source, revision=getattr(hf_model.config, "_commit_hash", None), fingerprint=fingerprint)


def _load_hf_model(name: str, revision: str | None, spec: Spec) -> tuple[PreTrainedModel, set[str]]:
    """Return the model, and the names of the weights that were not loaded and so start at random."""
    if read_json(name, ADAPTER_CONFIG):  # transformers would go on to load whatever that file names
        raise UserError(f"{name} is an adapter, and a whole model is needed here. Merge it with `bertforge export`.")
    kind, head = get_kind(spec.kind), dict[str, Any]()
    if labels := spec.labels or kind.outputs:
        head = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    if kind.problem_type:
        head["problem_type"] = kind.problem_type
    with loading(name, "model"):
        hf_model, report = getattr(transformers, f"AutoModel{kind.head}").from_pretrained(
            name,
            revision=revision,
            dtype=torch.float32,
            weights_only=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **head,
        )
    if any("distance_embedding" in key for key in report["unexpected_keys"]):
        raise UserError(f"{name} has relative position embeddings, which transformers 5 ignores. Use another model.")
    # The tensors are memory-mapped, so overwriting the file would change them or crash the process.
    for tensor in (*hf_model.parameters(), *hf_model.buffers()):
        tensor.data = tensor.data.clone()
    not_loaded = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if kind.embeds and getattr(hf_model, "pooler", None):  # BERT's own pooler plays no part in an embedding
        hf_model.pooler, not_loaded = None, {key for key in not_loaded if not key.startswith("pooler.")}
    return hf_model, not_loaded


def _assemble(
    hf_model: PreTrainedModel, folders: Sequence[str], spec: Spec, device: torch.device, adapter: Any = None
) -> TaskModel:
    """Add the tokenizer, the pooling, the method and the speed-ups. A `spec.window` of 0 gets its default."""

    def first_with(file: str) -> str:
        return next((folder for folder in folders[:-1] if read_json(folder, file)), folders[-1])

    kind, tokenizer, pooling = get_kind(spec.kind), load_tokenizer(first_with("tokenizer_config.json")), None
    positions = longest_input(hf_model, tokenizer)
    tokenizer.model_max_length = positions  # a pipeline truncates to this, and a bare vocab.txt does not state it
    longest = positions - (spec.method.prompt_tokens if spec.method.name == "prompt" else 0)
    if spec.window > longest or longest < 8:
        raise UserError(f"The model has room for {longest} tokens. Lower window.length or method.prompt_tokens.")
    if kind.embeds:
        from .pooling import Pooling  # sentence-transformers takes seconds to import

        pooling = Pooling(first_with(MODULES), hf_model.config.hidden_size).to(device).eval()
        spec = pooling.completed(spec, longest)
    elif not kind.per_token:
        skip_unread_tokens(hf_model)
    spec = spec.model_copy(update={"window": spec.window or min(longest, kind.window)})
    net = apply_method(hf_model, spec.method, kind.peft_task, adapter).to(device).eval()
    predict_with_onednn(net)
    trainable = {plain_name(key): weight for key, weight in net.named_parameters() if weight.requires_grad}
    neighbours = Neighbours.load(Path(folders[0]), spec.scope.fingerprint) if spec.scope else None
    return TaskModel(spec, tokenizer, hf_model, net, trainable, pooling, neighbours)
