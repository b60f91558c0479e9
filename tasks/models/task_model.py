"""Build, open and save a `TaskModel`: a `transformers` encoder with a task head, and optionally PEFT weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedModel, PreTrainedTokenizerFast

from ...common.errors import UserError
from ...data.tokenizer.load import load_tokenizer, loading
from ...data.tokenizer.save import save_tokenizer
from ..kinds import KIND_NAMES, get_kind
from ..kinds.kind import Kind, Scale
from ..settings import MethodSettings, WindowSettings
from .methods import apply_method, backbone_weights
from .positions import longest_input
from .saving import save_model, takes_token_type_ids
from .shortcuts import predict_with_onednn, skip_unread_tokens
from .spec import FORMAT_VERSION, OWN_WEIGHTS, PLAN, SPEC, Backbone, Spec

# Frozen weights by (backbone fingerprint, device, name), so that PEFT models on one backbone share their tensors.
_FROZEN: WeakValueDictionary[tuple[str, str, str], nn.Parameter] = WeakValueDictionary()


@dataclass
class TaskModel:
    spec: Spec
    tokenizer: PreTrainedTokenizerFast
    hf_model: PreTrainedModel
    net: nn.Module  # `hf_model`, or peft's wrapper around it
    trainable: dict[str, nn.Parameter]  # the weights that the fine-tuning method trains
    scale: Scale = Scale()  # noqa: RUF009 (it is immutable)

    @property
    def kind(self) -> Kind:
        return get_kind(self.spec.kind)

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: tensor.to(self.hf_model.device) for name, tensor in inputs.items()}
        if not takes_token_type_ids(self.hf_model.config):
            del inputs["token_type_ids"]
        logits = self.kind.logits(self.net(**inputs), inputs["attention_mask"]).float()
        return logits * self.scale.factor + self.scale.offset

    @torch.no_grad()
    def rescale(self, new: Scale, keep_outputs: bool) -> None:
        """Set the scale of a one-output head. With `keep_outputs`, adjust its weights to predict the same values."""
        if keep_outputs and new != self.scale:
            linear = (module for module in self.net.modules() if isinstance(module, nn.Linear))
            *_, last = (module for module in linear if module.out_features == 1 and module.bias is not None)
            last.weight *= self.scale.factor / new.factor
            last.bias.copy_((last.bias * self.scale.factor + self.scale.offset - new.offset) / new.factor)
        self.scale = new

    def load_trainable(self, path: Path) -> None:
        try:
            saved = load_file(path)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is missing or damaged ({error}). Copy it again.") from error
        if {name: w.shape for name, w in saved.items()} != {name: w.shape for name, w in self.trainable.items()}:
            raise UserError(f"{path} does not hold the weights that {SPEC} describes. Copy the folder again.")
        self.net.load_state_dict(saved, strict=False)

    def save_trainable(self, path: Path, metadata: dict[str, str] | None = None) -> None:
        save_file({name: w.detach().cpu().contiguous() for name, w in self.trainable.items()}, path, metadata)

    def save(self, folder: Path) -> None:
        if self.spec.method.is_peft:
            self.save_trainable(folder / OWN_WEIGHTS)
            save_tokenizer(self.tokenizer, folder, takes_token_type_ids(self.hf_model.config))
        else:
            save_model(self.hf_model, self.tokenizer, folder)
        (folder / SPEC).write_text(self.spec.model_dump_json(), encoding="utf-8")

    def version(self) -> str:
        """Return a hash of everything that affects the predictions. It does not depend on where the files are."""
        spec_json = self.spec.model_dump_json(exclude={"backbone": {"name", "revision"}}, exclude_defaults=True)
        return hashlib.sha256((spec_json + _fingerprint(self.trainable)).encode()).hexdigest()[:12]

    def merged(self) -> "TaskModel":
        """Merge LoRA's weights into the backbone to get a plain `transformers` model. Do not use `self` afterwards."""
        hf_model = cast(Any, self.net).merge_and_unload()
        spec = self.spec.model_copy(update={"method": MethodSettings(), "backbone": None})
        return TaskModel(spec, self.tokenizer, hf_model, hf_model, dict(hf_model.named_parameters()))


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
    return spec


def find_spec(name: str) -> Spec | None:
    """Read task.json, or infer a Spec for a model fine-tuned elsewhere. Return None if there is no task head."""
    if spec := read_spec(name):
        return spec
    with loading(name, "model"):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    for kind in KIND_NAMES:
        has_head = "".join(config.architectures or ()).endswith(get_kind(kind).head)
        if has_head and (fields := get_kind(kind).spec_of_config(config)) is not None:
            overlap = WindowSettings().overlap
            return Spec(kind=kind, numbered=True, whole_markers=True, window=0, overlap=overlap, **fields)
    return None


def open_task_model(
    name: str, device: torch.device, backbone: str | None = None, share: bool = False, spec: Spec | None = None
) -> TaskModel:
    """`backbone` is the new location of a PEFT model's backbone. With `share`, models reuse one copy of it."""
    spec = spec or find_spec(name)
    if spec is None:
        raise UserError(f"{name} has no head for a task. Give it one with `bertforge finetune`.")
    if spec.backbone is None:
        hf_model, not_loaded = _load_hf_model(name, None, spec)
        if not_loaded:
            raise UserError(f"{name} lacks weights, such as {min(not_loaded)}. Copy it again, or fine-tune it.")
        return _assemble(hf_model.to(device), load_tokenizer(name), spec, device)
    source = backbone or spec.backbone.name
    try:
        hf_model, _ = _load_hf_model(source, None if backbone else spec.backbone.revision, spec)
    except UserError as error:
        raise UserError(f"{name} needs its backbone. If that has moved, name it with --backbone. {error}") from error
    if _fingerprint(backbone_weights(hf_model)) != spec.backbone.fingerprint:
        raise UserError(f"{source} has other weights than {name} was trained on. Name its backbone with --backbone.")
    hf_model.to(device)
    if share:
        for key, weight in backbone_weights(hf_model).items():
            module, _, attribute = key.rpartition(".")
            shared = _FROZEN.setdefault((spec.backbone.fingerprint, str(device), key), weight)
            setattr(hf_model.base_model.get_submodule(module), attribute, shared)
    model = _assemble(hf_model, load_tokenizer(name), spec, device)
    model.load_trainable(Path(name, OWN_WEIGHTS))
    return model


def new_task_model(name: str, spec: Spec, device: torch.device) -> TaskModel:
    """Put a task head on an encoder. An existing head of the right shape is kept."""
    hf_model, not_loaded = _load_hf_model(name, None, spec)
    weights = backbone_weights(hf_model)
    if missing := not_loaded & {f"{hf_model.base_model_prefix}.{key}" for key in weights}:
        raise UserError(f"{name} lacks weights of its encoder, such as {min(missing)}. Copy it again.")
    if spec.method.is_peft:
        source = str(Path(name).resolve()) if Path(name).exists() else name
        revision = getattr(hf_model.config, "_commit_hash", None)
        backbone = Backbone(name=source, revision=revision, fingerprint=_fingerprint(weights))
        spec = spec.model_copy(update={"backbone": backbone})
    return _assemble(hf_model, load_tokenizer(name), spec, device)


def _load_hf_model(name: str, revision: str | None, spec: Spec) -> tuple[PreTrainedModel, set[str]]:
    """Return the model, and the names of the weights that were not loaded and so start at random."""
    kind = get_kind(spec.kind)
    head: dict[str, Any] = {"id2label": dict(enumerate(spec.labels or kind.outputs))}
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
            label2id={label: number for number, label in head["id2label"].items()},
            **head,
        )
    if any("distance_embedding" in key for key in report["unexpected_keys"]):
        raise UserError(f"{name} has relative position embeddings, which transformers 5 ignores. Use another model.")
    # The tensors are memory-mapped, so overwriting the file would change them or crash the process.
    for tensor in (*hf_model.parameters(), *hf_model.buffers()):
        tensor.data = tensor.data.clone()
    return hf_model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def _assemble(
    hf_model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, spec: Spec, device: torch.device
) -> TaskModel:
    """Apply the fine-tuning method and the speed-ups. A `spec.window` of 0 becomes the kind's default."""
    positions = longest_input(hf_model, tokenizer)
    tokenizer.model_max_length = positions  # a pipeline truncates to this, and a bare vocab.txt does not state it
    longest = positions - (spec.method.prompt_tokens if spec.method.name == "prompt" else 0)
    if spec.window > longest or longest < 8:
        raise UserError(f"The model has room for {longest} tokens. Lower window.length or method.prompt_tokens.")
    window = spec.window or min(longest, get_kind(spec.kind).window)
    if not get_kind(spec.kind).per_token:
        skip_unread_tokens(hf_model)
    net = apply_method(hf_model, spec.method).to(device).eval()
    predict_with_onednn(net)
    trainable = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
    return TaskModel(spec.model_copy(update={"window": window}), tokenizer, hf_model, net, trainable)


def _fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Hash the values in order, without their names, which may change between versions of `transformers`."""
    digest = hashlib.sha256()
    for weight in weights.values():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
