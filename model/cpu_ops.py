"""Layers that differ from PyTorch's own on a CPU. On a GPU they are PyTorch's.

Norms and tables sum a gradient over all tokens of a batch. The CUDA kernels do that in fp32. The CPU kernels do
it in the weights' own type, which in bf16 is off by 10 to 50%, so on a CPU these two work in fp32.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .settings import ModelSettings


class Norm(nn.LayerNorm):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings.hidden, eps=settings.eps, bias=not settings.modern)

    def forward(self, x: Tensor) -> Tensor:
        """The result has the weights' type, also where `x` is an fp32 residual stream."""
        x = widened(x)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), bias, self.eps).to(self.weight.dtype)


class Table(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        if not ids.is_cpu:
            return F.embedding(ids, self.weight)
        used, indices = ids.unique(return_inverse=True)  # far fewer rows to widen
        return F.embedding(indices, F.embedding(used, self.weight).float()).to(self.weight.dtype)


class Dropout(nn.Dropout):
    @property
    def rate(self) -> float:
        return self.p if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and self.rate) or torch.compiler.is_compiling():
            return F.dropout(x, self.p, self.training)
        # torch draws one element at a time, ten times slower. Its seed still decides, so recomputation repeats.
        words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
        lots = torch.from_numpy(words.view(np.int16)[: x.numel()]).view(x.shape)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        kept = (lots >= dropped - 2**15).view(torch.uint8).to(x.dtype)
        return (x * kept).mul_(2**16 / (2**16 - dropped))


def widened(x: Tensor) -> Tensor:
    """As fp32 on a CPU. The CUDA kernels widen their operands themselves."""
    return x.float() if x.is_cpu else x
