"""Masked language modelling. data/stream/masking.py chooses the tokens to predict."""

from torch import Tensor

from ...data.stream.batch import Batch
from ...model.heads import Logits
from ..settings import Settings
from .cross_entropy import count_correct, count_labels, summed_loss
from .losses import Loss, Losses


def losses(settings: Settings) -> Losses:
    return {
        "loss": Loss(_cross_entropy, _count, compilable=True),
        "accuracy": Loss(_correct, _count, weight=0, in_training=False),  # saves a pass over the logits in training
    }


def _cross_entropy(logits: Logits, batch: Batch) -> Tensor:
    return summed_loss(logits.tokens, batch.labels)


def _correct(logits: Logits, batch: Batch) -> Tensor:
    return count_correct(logits.tokens, batch.labels)


def _count(batch: Batch) -> Tensor:
    return count_labels(batch.labels)
