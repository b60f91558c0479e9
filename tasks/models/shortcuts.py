"""Ways to the same outputs of a stock model in less time. None changes its weights or what is saved."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

_READS_THE_FIRST_TOKEN = ("bert", "roberta", "xlm-roberta")
_FEWEST_TOKENS = 32  # with fewer, converting to oneDNN's layout and back can cost more than it saves


def skip_unread_tokens(hf_model: PreTrainedModel) -> None:
    """For a head on the whole text: after the last attention, the tokens but the first reach nothing."""
    if hf_model.config.model_type in _READS_THE_FIRST_TOKEN:
        last = hf_model.base_model.get_submodule(
            f"encoder.layer.{hf_model.config.num_hidden_layers - 1}.attention.output"
        )
        last.register_forward_pre_hook(lambda module, inputs: tuple(tensor[:, :1] for tensor in inputs))


def predict_with_onednn(net: nn.Module) -> None:
    """MKL, which torch uses for fp32, leaves AVX-512 unused on AMD's processors, and so runs at half the speed."""
    for module in net.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and torch.backends.mkldnn.is_available():
            module.__class__ = _OneDnnLinear


class _OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if torch.is_inference_mode_enabled() and x.numel() >= _FEWEST_TOKENS * self.in_features:
            return F.linear(x.to_mkldnn(), self.weight, self.bias).to_dense()
        return super().forward(x)
