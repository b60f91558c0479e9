"""Read and write LoRA and prompt weights in peft's own format."""

from pathlib import Path
from typing import Any, cast

from torch import Tensor, nn

from ...common.errors import UserError
from ...data.tokenizer.load import loading
from ...data.tokenizer.save import edited_json
from ..settings import MethodSettings
from .spec import ADAPTER_CONFIG, Backbone

_KNOWN_TYPES = ("LORA", "IA3", "PROMPT_TUNING")
_HEADS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "FEATURE_EXTRACTION": "Model",
}


class SavedAdapter:
    def __init__(self, name: str) -> None:
        import peft  # this import takes seconds

        self.name = name
        with loading(name, "model"):
            self.config = cast(Any, peft.PeftConfig).from_pretrained(name)
            self.weights: dict[str, Tensor] = peft.load_peft_weights(name, "cpu")
        if self.config.peft_type not in _KNOWN_TYPES or getattr(self.config, "megatron_config", None):
            raise UserError(f"{name} is not a plain adapter of a type in {_KNOWN_TYPES}. Merge it with peft first.")
        self.config.inference_mode, self.config.base_model_name_or_path = False, None  # the backbone may have moved
        if self.config.is_prompt_learning:
            self.config.prompt_tuning_init = "RANDOM"  # the saved vectors replace them

    @property
    def method(self) -> MethodSettings:
        if self.config.is_prompt_learning:
            return MethodSettings(name="prompt", prompt_tokens=self.config.num_virtual_tokens)
        return MethodSettings(name="lora", rank=getattr(self.config, "r", 1))

    @property
    def architecture(self) -> str:
        """The end of the name of the `transformers` class that it adapts."""
        return _HEADS.get(self.config.task_type) or (self.config.auto_mapping or {}).get("base_model_class", "")

    @property
    def outputs(self) -> int | None:
        names = (".classifier.weight", ".classifier.out_proj.weight", ".score.weight")
        return next((len(weight) for name, weight in self.weights.items() if name.endswith(names)), None)

    @property
    def changes_the_backbone(self) -> bool:
        """Some adapters bring their own embeddings or biases, and some, such as PiSSA, subtract from weights."""
        if any(".base_layer." in name or "embeddings.weight" in name for name in self.weights):
            return True
        return getattr(self.config, "bias", "none") != "none" or getattr(
            self.config, "init_lora_weights", True
        ) not in (True, False, "gaussian")

    def lacking(self, needed: set[str]) -> set[str]:
        return {name for name in needed if not any(saved.endswith(f".{name}") for saved in self.weights)}

    def load_into(self, net: nn.Module) -> None:
        import peft

        wanted = peft.get_peft_model_state_dict(net, save_embedding_layers=False)
        if unfit := [key for key, w in wanted.items() if key not in self.weights or self.weights[key].shape != w.shape]:
            raise UserError(f"{self.name} has no weights that fit {unfit[0]}. Copy it again, or check its --backbone.")
        with loading(self.name, "model"):
            peft.set_peft_model_state_dict(net, self.weights)


def save_adapter(net: Any, backbone: Backbone, folder: Path) -> None:
    net.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # peft's card is a blank form
    with edited_json(folder / ADAPTER_CONFIG) as config:
        config |= {"base_model_name_or_path": backbone.name, "revision": backbone.revision}
