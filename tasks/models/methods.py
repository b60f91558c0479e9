"""The fine-tuning methods: which weights each one trains, and which modules it adds to the model."""

from typing import Any, cast

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from ...common.errors import UserError
from ..settings import MethodSettings

UNFREEZING = (2, 4, None)  # how many top blocks train in each third of the steps; None means the whole model


class Adapter(nn.Module):
    """Wraps a feed-forward block's last linear layer in a residual bottleneck that starts as the identity."""

    def __init__(self, frozen: nn.Linear, bottleneck: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down, self.up = nn.Linear(frozen.out_features, bottleneck), nn.Linear(bottleneck, frozen.out_features)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.frozen(x)
        return cast(Tensor, x + self.up(F.gelu(self.down(x))))


def backbone_weights(hf_model: PreTrainedModel) -> dict[str, nn.Parameter]:
    """The pooler counts as part of the head: many models come without one, or with one that was never trained."""
    return {name: weight for name, weight in hf_model.base_model.named_parameters() if not name.startswith("pooler.")}


def is_output_layer(name: str) -> bool:
    """Check whether a module, or one of its weights, is the last layer of the head."""
    parts = {*name.split(".")}
    return bool({"classifier", "qa_outputs"} & parts) and "dense" not in parts


def blocks(hf_model: PreTrainedModel) -> tuple[str, nn.ModuleList]:
    for name, module in hf_model.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == hf_model.config.num_hidden_layers:
            return name, module
    raise UserError(f"A {hf_model.config.model_type} model has no plain list of blocks. Use method.name=full.")


def apply_method(
    hf_model: PreTrainedModel, method: MethodSettings, peft_task: str | None, config: Any = None
) -> nn.Module:
    """Return the model to run, in which only the weights that the method trains require gradients.

    `config` is that of a saved adapter in peft's format.
    """
    if not method.is_peft:
        return hf_model
    if method.name == "adapter":
        for weight in backbone_weights(hf_model).values():
            weight.requires_grad_(False)
        for block in blocks(hf_model)[1]:
            name, last = [(name, module) for name, module in block.named_modules() if isinstance(module, nn.Linear)][-1]
            block.set_submodule(name, Adapter(last, method.bottleneck))
        return hf_model
    import peft  # this import takes seconds

    return cast(nn.Module, peft.get_peft_model(hf_model, config or _peft_config(hf_model, method, peft_task)))


def _peft_config(hf_model: PreTrainedModel, method: MethodSettings, task: str | None) -> Any:
    import peft

    backbone = {*backbone_weights(hf_model).values()}
    names = (name for name, weight in hf_model.named_parameters() if weight not in backbone)
    head = sorted({name.removeprefix(f"{hf_model.base_model_prefix}.").split(".")[0] for name in names}) or None
    if method.name == "lora":
        prefix, layers = blocks(hf_model)
        linear = [name for name, module in layers.named_modules(prefix=prefix) if isinstance(module, nn.Linear)]
        return peft.LoraConfig(
            task_type=task, r=method.rank, lora_alpha=2 * method.rank, target_modules=linear, modules_to_save=head
        )
    return peft.PromptTuningConfig(
        task_type=task or "SEQ_CLS",  # that wrapper suits any head, as it returns the head's output unchanged
        num_virtual_tokens=method.prompt_tokens,
        prompt_tuning_init="SAMPLE_VOCAB",
        modules_to_save=head,
        # peft cannot find these under DistilBERT's names for them.
        token_dim=cast(nn.Embedding, hf_model.get_input_embeddings()).embedding_dim,
        num_layers=hf_model.config.num_hidden_layers,
        num_attention_heads=hf_model.config.num_attention_heads,
    )


def unfreeze(hf_model: PreTrainedModel, progress: float) -> None:
    """Unfreeze the backbone from the top down. `progress` is the fraction of the steps that is done."""
    count = UNFREEZING[min(int(progress * len(UNFREEZING)), len(UNFREEZING) - 1)]
    top = {*blocks(hf_model)[1][-count:].parameters()} if count else None
    for weight in backbone_weights(hf_model).values():
        weight.requires_grad_(top is None or weight in top)
