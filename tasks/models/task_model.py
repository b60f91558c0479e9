"""Build, open and save a `TaskModel`: a `transformers` encoder with a task head, and optionally PEFT weights."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from ...common.errors import UserError
from ...data.tokenizer.load import load_tokenizer, loading
from ...data.tokenizer.save import save_tokenizer
from ..kinds import get_kind
from ..kinds.kind import Kind, Scale
from ..kinds.labels import label_key
from ..settings import MethodSettings
from .adapters import SavedAdapter, save_adapter
from .finding import find_spec
from .methods import apply_method, backbone_weights, is_output_layer
from .model_files import read_json
from .positions import longest_input
from .saving import save_model, takes_token_type_ids
from .shortcuts import predict_with_onednn, skip_unread_tokens
from .spec import ADAPTER_CONFIG, FORMAT_VERSION, MODULES, OWN_WEIGHTS, SPEC, Backbone, Spec

if TYPE_CHECKING:
    from .pooling import Pooling

# Frozen weights by (backbone fingerprint, device, name), so that PEFT models on one backbone share their tensors.
_FROZEN: WeakValueDictionary[tuple[str, str, str], nn.Parameter] = WeakValueDictionary()


@dataclass
class TaskModel:
    spec: Spec
    tokenizer: PreTrainedTokenizerFast
    hf_model: PreTrainedModel
    net: nn.Module  # `hf_model`, or peft's wrapper around it
    trainable: dict[str, nn.Parameter]  # the weights that the fine-tuning method trains
    pooling: "Pooling | None" = None  # of an embedder
    scale: Scale = Scale()  # noqa: RUF009 (it is immutable)

    @property
    def kind(self) -> Kind:
        return get_kind(self.spec.kind)

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the head's outputs, or an embedder's vectors."""
        inputs = {name: tensor.to(self.hf_model.device) for name, tensor in inputs.items()}
        if not takes_token_type_ids(self.hf_model.config):
            inputs.pop("token_type_ids", None)
        logits = self.kind.logits(self.net(**inputs), inputs["attention_mask"]).float()
        if self.pooling:
            return cast(Tensor, self.pooling(logits, inputs["attention_mask"]))
        return logits * self.scale.factor + self.scale.offset

    def output_layers(self) -> list[nn.Linear]:
        """Return the head's last layer. Under peft, the frozen original comes before the copy that is trained."""
        layers = self.net.named_modules()
        return [layer for name, layer in layers if isinstance(layer, nn.Linear) and is_output_layer(name)]

    @torch.no_grad()
    def relabel(self, labels: list[str]) -> None:
        """Change the labels. Known ones keep their weights, and a new one starts as the average of the others."""
        old = {label_key(label): row for row, label in enumerate(self.spec.labels)}
        rows = [old.get(label_key(label), len(self.spec.labels)) for label in labels]
        for layer in self.output_layers():
            layer.out_features = len(labels)
            for weight in layer.parameters():
                weight.data = torch.cat((weight, weight.mean(dim=0, keepdim=True)))[rows]
        config = self.hf_model.config
        config.id2label, config.label2id = dict(enumerate(labels)), {label: row for row, label in enumerate(labels)}
        self.spec = self.spec.model_copy(update={"labels": labels})

    @torch.no_grad()
    def rescale(self, new: Scale, keep_outputs: bool) -> None:
        """Set the scale of a one-output head. With `keep_outputs`, adjust its weights to predict the same values."""
        if keep_outputs and new != self.scale:
            last = self.output_layers()[-1]
            last.weight *= self.scale.factor / new.factor
            last.bias.copy_((last.bias * self.scale.factor + self.scale.offset - new.offset) / new.factor)
        self.scale = new

    @torch.no_grad()
    def load_trainable(self, path: Path) -> None:
        try:
            saved = load_file(path)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is missing or damaged ({error}). Copy it again.") from error
        saved = {_plain_name(name): weight for name, weight in saved.items()}
        if {name: w.shape for name, w in saved.items()} != {name: w.shape for name, w in self.trainable.items()}:
            raise UserError(f"{path} does not hold the weights that {SPEC} describes. Copy the folder again.")
        for name, weight in self.trainable.items():
            weight.copy_(saved[name])

    def save_trainable(self, path: Path, metadata: dict[str, str] | None = None) -> None:
        save_file({name: w.detach().cpu().contiguous() for name, w in self.trainable.items()}, path, metadata)

    def save(self, folder: Path) -> None:
        if self.spec.backbone is None:
            save_model(self.hf_model, self.tokenizer, folder)
        else:
            save_tokenizer(self.tokenizer, folder, takes_token_type_ids(self.hf_model.config))
            if self.spec.method.name == "adapter":  # peft has no bottleneck adapters
                self.save_trainable(folder / OWN_WEIGHTS)
            else:
                save_adapter(self.net, self.spec.backbone, folder)
        if self.pooling:
            self.pooling.save(folder, self.spec)
        spec = self.spec.model_copy(update={"format_version": FORMAT_VERSION})
        (folder / SPEC).write_text(spec.model_dump_json(), encoding="utf-8")

    def version(self) -> str:
        """Return a hash of everything that affects the predictions. It does not depend on where the files are."""
        left_out: dict[str, Any] = {"format_version": True, "backbone": {"name", "revision"}}
        if self.spec.inferred:  # a server's store holds versions, so what an upgrade infers anew must not change them
            left_out |= {"whole_markers": True, "may_abstain": True} | ({} if self.kind.per_token else {"pairs": True})
        spec_json = self.spec.model_dump_json(exclude=left_out, exclude_defaults=True)
        return hashlib.sha256((spec_json + _fingerprint(self.trainable)).encode()).hexdigest()[:12]

    def merged(self) -> "TaskModel":
        """Merge LoRA's weights into the backbone to get a plain `transformers` model. Do not use `self` afterwards."""
        hf_model = cast(Any, self.net).merge_and_unload()
        spec = self.spec.model_copy(update={"method": MethodSettings(), "backbone": None})
        return TaskModel(spec, self.tokenizer, hf_model, hf_model, dict(hf_model.named_parameters()), self.pooling)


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
    fingerprint = _fingerprint(backbone_weights(hf_model))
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
        spec = spec.model_copy(update={"backbone": _backbone(name, hf_model, _fingerprint(weights))})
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
    trainable = {_plain_name(key): weight for key, weight in net.named_parameters() if weight.requires_grad}
    return TaskModel(spec, tokenizer, hf_model, net, trainable, pooling)


def _plain_name(name: str) -> str:
    """peft trains a copy of the head. Name its weights as those of the original."""
    return name.replace(".modules_to_save.default", "")


def _fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Hash the values in order, without their names, which may change between versions of `transformers`."""
    digest = hashlib.sha256()
    for weight in weights.values():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
