"""Named losses. The engine, the loop, evaluation and the metrics handle any losses that the objectives return."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...data.stream.batch import Batch
from ...model.heads import Logits


@dataclass(frozen=True)
class Loss:
    """A mean over the global batch: the sum of `total` over all its micro-batches, divided by the sum of `count`.

    The count depends on the batch alone, because the engine needs it before the first backward pass.
    """

    total: Callable[[Logits, Batch], Tensor]
    count: Callable[[Batch], Tensor]
    weight: float = 1.0  # in the training loss; a metric such as accuracy has weight 0 and is only logged
    in_training: bool = True  # if False, it is computed on the held-out rows only
    compilable: bool = False  # whether `total` is compiled when the model is


Losses = dict[str, Loss]


def totals_of(losses: Losses, logits: Logits, batch: Batch) -> Tensor:
    return torch.stack([loss.total(logits, batch) for loss in losses.values()])


def counts_of(losses: Losses, batch: Batch) -> Tensor:
    return torch.stack([loss.count(batch) for loss in losses.values()])


def weights_of(losses: Losses) -> Tensor:
    return torch.tensor([float(loss.weight) for loss in losses.values()])


def mean_factors(losses: Losses, batch: Batch) -> Tensor:
    """Return the factors that turn the totals into this batch's own training loss: (totals * factors).sum()."""
    return weights_of(losses) / counts_of(losses, batch).cpu().clamp(min=1)
