"""A stock encoder with a task's head, and perhaps a light method's weights: build, open and save one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedModel, PreTrainedTokenizerFast

from ..data.errors import UserError
from ..data.tokenizer import load_tokenizer, loading
from .methods import backbone_weights, equip
from .settings import MethodSettings, WindowSettings
from .shortcuts import predict_with_onednn, skip_unread_tokens
from .spec import FORMAT_VERSION, HEADS, OWN_WEIGHTS, PLAN, SPEC, Backbone, Spec

WINDOW = 512
SHORTER_WINDOWS = {"qa": 384, "tagging": 128}  # taggers learn from sentences, and miss entities at late positions
# By backbone and name. Light models on one backbone hold the same tensors, for as long as any of them lives.
_FROZEN: WeakValueDictionary[tuple[str, str, str], nn.Parameter] = WeakValueDictionary()


class Units(NamedTuple):
    """A head learns values of about 0 and 1 far sooner than prices or years."""

    zero: float = 0.0
    one: float = 1.0


@dataclass
class TaskModel:
    spec: Spec
    tokenizer: PreTrainedTokenizerFast
    stock: PreTrainedModel
    net: nn.Module  # the stock model, or peft's wrapper around it
    own: dict[str, nn.Parameter]  # all that its method trains
    units: Units = Units()  # noqa: RUF009 (it cannot change)

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """[rows, classes], [rows, length, tags], or [rows, length, 2] for the start and the end of an answer."""
        inputs = {name: tensor.to(self.stock.device) for name, tensor in inputs.items()}
        if getattr(self.stock.config, "type_vocab_size", 1) < 2:
            del inputs["token_type_ids"]
        output, length = self.net(**inputs), inputs["input_ids"].shape[1]
        if self.spec.kind == "qa":
            logits = torch.stack((output.start_logits, output.end_logits), dim=-1)[:, -length:].float()
            return logits.masked_fill(inputs["attention_mask"][..., None] == 0, float("-inf"))
        if self.spec.kind == "regression":
            return cast(Tensor, output.logits.float() * self.units.one + self.units.zero)
        # A prompt comes before the text.
        return cast(Tensor, (output.logits[:, -length:] if self.spec.kind == "tagging" else output.logits).float())

    @torch.no_grad()
    def learn_in(self, units: Units, keep_outputs: bool) -> None:
        """Count a regression's head in other units. A new head has no outputs to keep, and starts near their zero."""
        if keep_outputs:
            linear = (module for module in self.net.modules() if isinstance(module, nn.Linear))
            *_, last = (module for module in linear if module.out_features == 1 and module.bias is not None)
            last.weight *= self.units.one / units.one
            last.bias.copy_((last.bias * self.units.one + self.units.zero - units.zero) / units.one)
        self.units = units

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
        if self.spec.method.light:
            self.save_own(folder / OWN_WEIGHTS)
        else:
            self.stock.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        (folder / SPEC).write_text(self.spec.model_dump_json(), encoding="utf-8")

    def version(self) -> str:
        """Changes with whatever changes the answers, and not with where the files are."""
        said = self.spec.model_dump_json(exclude={"backbone": {"name", "revision"}}, exclude_defaults=True)
        return hashlib.sha256((said + _fingerprint(self.own)).encode()).hexdigest()[:12]

    def merged(self) -> "TaskModel":
        """LoRA's weights added into the backbone's, which makes a stock model. This one is used up."""
        stock = cast(Any, self.net).merge_and_unload()
        spec = self.spec.model_copy(update={"method": MethodSettings(), "backbone": None})
        return TaskModel(spec, self.tokenizer, stock, stock, dict(stock.named_parameters()))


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
    kind = next((kind for kind, head in HEADS.items() if "".join(config.architectures or ()).endswith(head)), None)
    if kind is None:
        return None
    if config.problem_type == "multi_label_classification":
        raise UserError(f"{name} gives several labels to a text, and bertforge handles one.")
    kind = "regression" if kind == "classification" and config.num_labels == 1 else kind
    labels = (
        [label for _, label in sorted((config.id2label or {}).items())] if kind in ("classification", "tagging") else []
    )
    return Spec(
        kind=kind,
        pairs={"qa": True, "tagging": False}.get(kind),
        labels=labels,
        numbered=True,
        window=0,
        overlap=WindowSettings().overlap,
    )


def open_task_model(
    name: str, device: torch.device, backbone: str | None = None, share: bool = False, spec: Spec | None = None
) -> TaskModel:
    """`backbone` is where a light model's has moved to. With `share`, models on one backbone hold it once."""
    spec = spec or find_spec(name)
    if spec is None:
        raise UserError(f"{name} has no head for a task. Give it one with `bertforge finetune`.")
    if spec.backbone is None:
        stock, new = _stock(name, None, spec)
        if new:
            raise UserError(f"{name} lacks weights, such as {min(new)}. Copy it again, or fine-tune it.")
        return _assembled(stock.to(device), load_tokenizer(name), spec, device)
    source = backbone or spec.backbone.name
    try:
        stock, _ = _stock(source, None if backbone else spec.backbone.revision, spec)
    except UserError as error:
        raise UserError(f"{name} needs its backbone. If that has moved, name it with --backbone. {error}") from error
    if _fingerprint(backbone_weights(stock)) != spec.backbone.fingerprint:
        raise UserError(f"{source} has other weights than {name} was trained on. Name its backbone with --backbone.")
    stock.to(device)
    if share:
        for key, weight in backbone_weights(stock).items():
            module, _, attribute = key.rpartition(".")
            held = _FROZEN.setdefault((spec.backbone.fingerprint, str(device), key), weight)
            setattr(stock.base_model.get_submodule(module), attribute, held)
    model = _assembled(stock, load_tokenizer(name), spec, device)
    model.load_own(Path(name, OWN_WEIGHTS))
    return model


def new_task_model(name: str, spec: Spec, device: torch.device) -> TaskModel:
    """From an encoder. A head that it has and that fits is kept."""
    stock, new = _stock(name, None, spec)
    weights = backbone_weights(stock)
    if lacking := new & {f"{stock.base_model_prefix}.{key}" for key in weights}:
        raise UserError(f"{name} lacks weights of its encoder, such as {min(lacking)}. Copy it again.")
    if spec.method.light:
        source = str(Path(name).resolve()) if Path(name).exists() else name
        revision = getattr(stock.config, "_commit_hash", None)
        backbone = Backbone(name=source, revision=revision, fingerprint=_fingerprint(weights))
        spec = spec.model_copy(update={"backbone": backbone})
    return _assembled(stock, load_tokenizer(name), spec, device)


def _stock(name: str, revision: str | None, spec: Spec) -> tuple[PreTrainedModel, set[str]]:
    """The model, and the names of the weights that start at random."""
    head: dict[str, Any] = {"id2label": dict(enumerate(spec.labels or ["value"]))}
    if spec.kind == "qa":
        head = {"id2label": {0: "start", 1: "end"}}
    elif spec.kind != "tagging":
        head["problem_type"] = "regression" if spec.kind == "regression" else "single_label_classification"
    with loading(name, "model"):
        stock, report = getattr(transformers, f"AutoModel{HEADS[spec.kind]}").from_pretrained(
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
    for tensor in (*stock.parameters(), *stock.buffers()):
        tensor.data = tensor.data.clone()
    return stock, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def _assembled(
    stock: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, spec: Spec, device: torch.device
) -> TaskModel:
    """A window of 0 becomes the usual one."""
    # RoBERTa and its kin count their positions from after the padding id.
    unused = getattr(getattr(stock.base_model, "embeddings", None), "padding_idx", -1) + 1
    positions = min(getattr(stock.config, "max_position_embeddings", WINDOW) - unused, tokenizer.model_max_length)
    longest = positions - (spec.method.prompt_tokens if spec.method.name == "prompt" else 0)
    if spec.window > longest or longest < 8:
        raise UserError(f"The model has room for {longest} tokens. Lower window.length or method.prompt_tokens.")
    window = spec.window or min(longest, SHORTER_WINDOWS.get(spec.kind, WINDOW))
    if spec.kind in ("classification", "regression"):
        skip_unread_tokens(stock)
    net = equip(stock, spec.method).to(device).eval()
    predict_with_onednn(net)
    own = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
    return TaskModel(spec.model_copy(update={"window": window}), tokenizer, stock, net, own)


def _fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Of the values in their order, since names may change between versions of transformers."""
    digest = hashlib.sha256()
    for weight in weights.values():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
