"""Next-sentence and sentence-order prediction. data/stream/pairs.py makes the pairs."""

from typing import cast

from torch import Tensor

from ...data.stream.batch import Batch
from ...model.heads import Logits
from ..settings import Settings
from .cross_entropy import count_correct, count_labels, summed_loss
from .losses import Loss, Losses


def losses(settings: Settings) -> Losses:
    if settings.data.pair_task == "none":
        return {}
    return {"pair_loss": Loss(_cross_entropy, _count), "pair_accuracy": Loss(_correct, _count, weight=0)}


def _cross_entropy(logits: Logits, batch: Batch) -> Tensor:
    return summed_loss(cast(Tensor, logits.pairs), batch.pair_labels)


def _correct(logits: Logits, batch: Batch) -> Tensor:
    return count_correct(cast(Tensor, logits.pairs), batch.pair_labels)


def _count(batch: Batch) -> Tensor:
    return count_labels(batch.pair_labels)
