"""Speed-ups for `transformers` models that change neither their outputs nor their saved weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

_READS_THE_FIRST_TOKEN = ("bert", "roberta", "xlm-roberta")
_MIN_TOKENS = 32  # with fewer, converting to oneDNN's layout and back can cost more than it saves


def skip_unread_tokens(hf_model: PreTrainedModel) -> None:
    """A sequence-level head reads only the first token, so drop the other tokens after the last attention."""
    if hf_model.config.model_type in _READS_THE_FIRST_TOKEN:
        name = f"encoder.layer.{hf_model.config.num_hidden_layers - 1}.attention.output"
        last = hf_model.base_model.get_submodule(name)
        last.register_forward_pre_hook(lambda module, inputs: tuple(tensor[:, :1] for tensor in inputs))


def predict_with_onednn(net: nn.Module) -> None:
    """Run linear layers in oneDNN. MKL, torch's default for fp32, ignores AVX-512 on AMD CPUs and is half as fast."""
    for module in net.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and torch.backends.mkldnn.is_available():
            module.__class__ = _OneDnnLinear


class _OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if torch.is_inference_mode_enabled() and x.numel() >= _MIN_TOKENS * self.in_features:
            return F.linear(x.to_mkldnn(), self.weight, self.bias).to_dense()
        return super().forward(x)
