"""A stock encoder with a task's head, and perhaps a light method's weights: build, open and save one."""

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
from ...common.files import new_directory
from ...data.tokenizer.load import load_tokenizer, loading
from ..kinds import KIND_NAMES, get_kind
from ..kinds.kind import Kind, Scale
from ..settings import MethodSettings, WindowSettings
from .methods import backbone_weights, equip
from .shortcuts import predict_with_onednn, skip_unread_tokens
from .spec import FORMAT_VERSION, OWN_WEIGHTS, PLAN, SPEC, Backbone, Spec

# By backbone and name. Light models on one backbone hold the same tensors, for as long as any of them lives.
_FROZEN: WeakValueDictionary[tuple[str, str, str], nn.Parameter] = WeakValueDictionary()


@dataclass
class TaskModel:
    spec: Spec
    tokenizer: PreTrainedTokenizerFast
    hf_model: PreTrainedModel
    net: nn.Module  # the stock model, or peft's wrapper around it
    own: dict[str, nn.Parameter]  # all that its method trains
    scale: Scale = Scale()  # noqa: RUF009 (it is immutable)

    @property
    def kind(self) -> Kind:
        return get_kind(self.spec.kind)

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: tensor.to(self.hf_model.device) for name, tensor in inputs.items()}
        if getattr(self.hf_model.config, "type_vocab_size", 1) < 2:
            del inputs["token_type_ids"]
        logits = self.kind.logits(self.net(**inputs), inputs["attention_mask"]).float()
        return logits * self.scale.factor + self.scale.offset

    @torch.no_grad()
    def rescale(self, new: Scale, keep_outputs: bool) -> None:
        """Change the scale of a head with one output. A new head has no outputs to keep, and starts near the offset."""
        if keep_outputs and new != self.scale:
            linear = (module for module in self.net.modules() if isinstance(module, nn.Linear))
            *_, last = (module for module in linear if module.out_features == 1 and module.bias is not None)
            last.weight *= self.scale.factor / new.factor
            last.bias.copy_((last.bias * self.scale.factor + self.scale.offset - new.offset) / new.factor)
        self.scale = new

    def load_own(self, path: Path) -> None:
        try:
            saved = load_file(path)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is missing or damaged ({error}). Copy it again.") from error
        if {name: tensor.shape for name, tensor in saved.items()} != {n: w.shape for n, w in self.own.items()}:
            raise UserError(f"{path} does not hold the weights that {SPEC} describes. Copy the folder again.")
        self.net.load_state_dict(saved, strict=False)

    def save_own(self, path: Path, metadata: dict[str, str] | None = None) -> None:
        save_file({name: weight.detach().cpu().contiguous() for name, weight in self.own.items()}, path, metadata)

    def save(self, folder: Path) -> None:
        if self.spec.method.is_peft:
            self.save_own(folder / OWN_WEIGHTS)
        else:
            self.hf_model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        (folder / SPEC).write_text(self.spec.model_dump_json(), encoding="utf-8")

    def version(self) -> str:
        """Changes with whatever changes the answers, and not with where the files are."""
        said = self.spec.model_dump_json(exclude={"backbone": {"name", "revision"}}, exclude_defaults=True)
        return hashlib.sha256((said + _fingerprint(self.own)).encode()).hexdigest()[:12]

    def merged(self) -> "TaskModel":
        """LoRA's weights added into the backbone's, which makes a stock model. This one is used up."""
        hf_model = cast(Any, self.net).merge_and_unload()
        spec = self.spec.model_copy(update={"method": MethodSettings(), "backbone": None})
        return TaskModel(spec, self.tokenizer, hf_model, hf_model, dict(hf_model.named_parameters()))


def read_spec(name: str) -> Spec | None:
    """None unless it is a model that bertforge has fine-tuned."""
    path = Path(name, SPEC)
    if not path.exists():
        if Path(name, PLAN).exists():
            raise UserError(f"The fine-tuning in {name} is not finished. The command that began it resumes it.")
        return None
    try:
        spec = Spec.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged, or from a newer bertforge. Copy it again, or upgrade.") from error
    if spec.format_version > FORMAT_VERSION:
        raise UserError(f"{path} has format {spec.format_version}. Upgrade bertforge.")
    return spec


def find_spec(name: str) -> Spec | None:
    """That of any model with a task's head, wherever it was trained."""
    if spec := read_spec(name):
        return spec
    with loading(name, "model"):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    for kind in KIND_NAMES:
        has_head = "".join(config.architectures or ()).endswith(get_kind(kind).head)
        if has_head and (fields := get_kind(kind).spec_of_config(config)) is not None:
            return Spec(kind=kind, numbered=True, window=0, overlap=WindowSettings().overlap, **fields)
    return None


def open_task_model(
    name: str, device: torch.device, backbone: str | None = None, share: bool = False, spec: Spec | None = None
) -> TaskModel:
    """`backbone` is where a light model's has moved to. With `share`, models on one backbone hold it once."""
    spec = spec or find_spec(name)
    if spec is None:
        raise UserError(f"{name} has no head for a task. Give it one with `bertforge finetune`.")
    if spec.backbone is None:
        hf_model, new = _load_hf_model(name, None, spec)
        if new:
            raise UserError(f"{name} lacks weights, such as {min(new)}. Copy it again, or fine-tune it.")
        return _assembled(hf_model.to(device), load_tokenizer(name), spec, device)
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
            held = _FROZEN.setdefault((spec.backbone.fingerprint, str(device), key), weight)
            setattr(hf_model.base_model.get_submodule(module), attribute, held)
    model = _assembled(hf_model, load_tokenizer(name), spec, device)
    model.load_own(Path(name, OWN_WEIGHTS))
    return model


def new_task_model(name: str, spec: Spec, device: torch.device) -> TaskModel:
    """From an encoder. A head that it has and that fits is kept."""
    hf_model, new = _load_hf_model(name, None, spec)
    weights = backbone_weights(hf_model)
    if lacking := new & {f"{hf_model.base_model_prefix}.{key}" for key in weights}:
        raise UserError(f"{name} lacks weights of its encoder, such as {min(lacking)}. Copy it again.")
    if spec.method.is_peft:
        source = str(Path(name).resolve()) if Path(name).exists() else name
        revision = getattr(hf_model.config, "_commit_hash", None)
        backbone = Backbone(name=source, revision=revision, fingerprint=_fingerprint(weights))
        spec = spec.model_copy(update={"backbone": backbone})
    return _assembled(hf_model, load_tokenizer(name), spec, device)


def _load_hf_model(name: str, revision: str | None, spec: Spec) -> tuple[PreTrainedModel, set[str]]:
    """The model, and the names of the weights that start at random."""
    kind = get_kind(spec.kind)
    head: dict[str, Any] = {"id2label": dict(enumerate(spec.labels or kind.outputs))}
    if kind.problem_type:
        head["problem_type"] = kind.problem_type
    with loading(name, "model"):
        hf_model, report = getattr(transformers, f"AutoModel{kind.head}").from_pretrained(
            name,
            revision=revision,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            label2id={label: number for number, label in head["id2label"].items()},
            **head,
        )
    # They are mapped from the file, and a copy over it would change them, or end the process.
    for tensor in (*hf_model.parameters(), *hf_model.buffers()):
        tensor.data = tensor.data.clone()
    return hf_model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def _assembled(
    hf_model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, spec: Spec, device: torch.device
) -> TaskModel:
    """A window of 0 becomes the usual one."""
    # RoBERTa and its kin count their positions from after the padding id.
    unused = getattr(getattr(hf_model.base_model, "embeddings", None), "padding_idx", -1) + 1
    positions = min(getattr(hf_model.config, "max_position_embeddings", 512) - unused, tokenizer.model_max_length)
    longest = positions - (spec.method.prompt_tokens if spec.method.name == "prompt" else 0)
    if spec.window > longest or longest < 8:
        raise UserError(f"The model has room for {longest} tokens. Lower window.length or method.prompt_tokens.")
    window = spec.window or min(longest, get_kind(spec.kind).window)
    if not get_kind(spec.kind).per_token:
        skip_unread_tokens(hf_model)
    net = equip(hf_model, spec.method).to(device).eval()
    predict_with_onednn(net)
    own = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
    return TaskModel(spec.model_copy(update={"window": window}), tokenizer, hf_model, net, own)


def _fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Of the values in their order, since names may change between versions of transformers."""
    digest = hashlib.sha256()
    for weight in weights.values():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def export_merged(name: str, backbone: str | None, out: Path) -> None:
    spec = read_spec(name)
    if spec is None or not spec.method.is_peft:
        raise UserError(f"{name} opens in transformers as it is.")
    if spec.method.name != "lora":
        raise UserError(f"{name} cannot be exported: only LoRA's weights can be merged into the backbone.")
    with new_directory(out) as staging:
        open_task_model(name, torch.device("cpu"), backbone).merged().save(staging)
