"""A `TaskModel`: a `transformers` encoder with a task head, and optionally PEFT weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from ...common.errors import UserError
from ...data.tokenizer.save import save_tokenizer
from ..kinds import get_kind
from ..kinds.kind import Kind, Scale
from ..kinds.labels import label_key
from ..settings import MethodSettings
from ..slots.schema import SCHEMA
from .adapters import save_adapter
from .methods import is_output_layer
from .neighbours import Neighbours, text_vectors
from .saving import save_model, takes_token_type_ids
from .spec import FORMAT_VERSION, OWN_WEIGHTS, SPEC, Spec

if TYPE_CHECKING:
    from .pooling import Pooling


@dataclass
class TaskModel:
    spec: Spec
    tokenizer: PreTrainedTokenizerFast
    hf_model: PreTrainedModel
    net: nn.Module  # `hf_model`, or peft's wrapper around it
    trainable: dict[str, nn.Parameter]  # the weights that the fine-tuning method trains
    pooling: "Pooling | None" = None  # of an embedder
    neighbours: Neighbours | None = None
    scale: Scale = Scale()  # noqa: RUF009 (it is immutable)

    @property
    def kind(self) -> Kind:
        return get_kind(self.spec.kind)

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the head's outputs, or an embedder's vectors."""
        inputs = self._on_device(inputs)
        logits = self.kind.logits(self.net(**inputs), inputs["attention_mask"]).float()
        if self.pooling:
            return cast(Tensor, self.pooling(logits, inputs["attention_mask"]))
        return logits * self.scale.factor + self.scale.offset

    def logits_and_vectors(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return a classifier's outputs, and from the same pass the vectors that `Neighbours` compares."""
        inputs = self._on_device(inputs)
        output, mask = self.net(**inputs, output_hidden_states=True), inputs["attention_mask"]
        return self.kind.logits(output, mask).float(), text_vectors(output.hidden_states, mask)

    def _on_device(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        unused = () if takes_token_type_ids(self.hf_model.config) else ("token_type_ids",)
        return {name: tensor.to(self.hf_model.device) for name, tensor in inputs.items() if name not in unused}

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
        saved = {plain_name(name): weight for name, weight in saved.items()}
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
        if self.neighbours:
            self.neighbours.save(folder)
        spec = self.spec.model_copy(update={"format_version": FORMAT_VERSION})
        (folder / SPEC).write_text(spec.model_dump_json(exclude={"slot_schema"}), encoding="utf-8")
        if spec.slot_schema:
            (folder / SCHEMA).write_text(spec.slot_schema.source, encoding="utf-8")

    def version(self) -> str:
        """Return a hash of everything that affects the predictions. It does not depend on where the files are."""
        left_out: dict[str, Any] = {"format_version": True, "backbone": {"name", "revision"}}
        if self.spec.inferred:  # a server's store holds versions, so what an upgrade infers anew must not change them
            left_out |= {"whole_markers": True, "may_abstain": True} | ({} if self.kind.per_token else {"pairs": True})
        spec_json = self.spec.model_dump_json(exclude=left_out, exclude_defaults=True)
        return hashlib.sha256((spec_json + fingerprint_of(self.trainable)).encode()).hexdigest()[:12]

    def merged(self) -> "TaskModel":
        """Merge LoRA's weights into the backbone to get a plain `transformers` model. Do not use `self` afterwards."""
        hf_model = cast(Any, self.net).merge_and_unload()
        spec = self.spec.model_copy(update={"method": MethodSettings(), "backbone": None})
        return replace(self, spec=spec, hf_model=hf_model, net=hf_model, trainable=dict(hf_model.named_parameters()))


def plain_name(name: str) -> str:
    """peft trains a copy of the head. Name its weights as those of the original."""
    return name.replace(".modules_to_save.default", "")


def fingerprint_of(weights: Mapping[str, Tensor]) -> str:
    """Hash the values in order, without their names, which may change between versions of `transformers`."""
    digest = hashlib.sha256()
    for weight in weights.values():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
