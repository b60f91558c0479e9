"""Layers that replace PyTorch's CPU kernels. On a GPU they call PyTorch's own.

Norms and embeddings sum a gradient over all tokens of a batch. The CUDA kernels do that in fp32. The CPU kernels do
it in the weights' dtype, which in bf16 is off by 10 to 50%, so on a CPU these two layers compute in fp32.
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
        """Return the result in the weights' dtype, even if `x` is an fp32 residual stream."""
        x = upcast(x)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), bias, self.eps).to(self.weight.dtype)


class EmbeddingTable(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        if not ids.is_cpu:
            return F.embedding(ids, self.weight)
        used, indices = ids.unique(return_inverse=True)  # upcast only the embeddings in use
        return F.embedding(indices, F.embedding(used, self.weight).float()).to(self.weight.dtype)


class Dropout(nn.Dropout):
    @property
    def active_p(self) -> float:
        return self.p if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and self.active_p) or torch.compiler.is_compiling():
            return F.dropout(x, self.p, self.training)
        # NumPy draws ten times faster than torch. It is seeded from torch, so recomputation gets the same mask.
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
        draws = torch.from_numpy(bits.view(np.int16)[: x.numel()]).view(x.shape)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        kept = (draws >= dropped - 2**15).view(torch.uint8).to(x.dtype)
        return (x * kept).mul_(2**16 / (2**16 - dropped))


def upcast(x: Tensor) -> Tensor:
    """Convert to fp32 on a CPU. The CUDA kernels upcast their operands themselves."""
    return x.float() if x.is_cpu else x
