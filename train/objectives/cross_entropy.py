"""Cross-entropy in fp32 without an fp32 copy of all the logits, which are a step's largest tensor."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.stream.masking import NO_LABEL

# The number of logits in a chunk: few enough for a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**26


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Sum the cross-entropy of `logits` [rows, slots, vocabulary] over the slots that have a label."""
    logits, labels = logits.flatten(0, 1), labels.flatten()
    if torch.compiler.is_compiling():  # the compiler fuses the copy away
        return F.cross_entropy(logits.float(), labels, ignore_index=NO_LABEL, reduction="sum")
    return cast(Tensor, _CrossEntropy.apply(logits, labels))  # type: ignore[no-untyped-call]


def _chunks(logits: Tensor) -> list[slice]:
    size = max(1, (_CPU_CHUNK if logits.is_cpu else _GPU_CHUNK) // logits.shape[1])
    return [slice(start, start + size) for start in range(0, len(logits), size)]


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        used, answers = (labels != NO_LABEL)[:, None], labels.clamp(min=0)[:, None]
        ctx.save_for_backward(logits, used, answers)
        scores = [logits[rows].log_softmax(1, dtype=torch.float32).gather(1, answers[rows]) for rows in _chunks(logits)]
        return -torch.cat(scores).where(used, 0).sum()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        logits, used, answers = ctx.saved_tensors
        gradient, weights = torch.empty_like(logits), used * grad_output
        for rows in _chunks(logits):
            # Scale while still in fp32: without the loss scale, most probabilities would underflow in fp16.
            weighted = logits[rows].softmax(1, dtype=torch.float32).mul_(weights[rows])
            gradient[rows] = weighted.scatter_add_(1, answers[rows], -weights[rows])
        return gradient, None


def count_labels(labels: Tensor) -> Tensor:
    return (labels != NO_LABEL).sum()


def count_correct(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(dim=-1) == labels).sum()
