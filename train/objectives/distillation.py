"""Distillation: match a teacher's distribution over the vocabulary at the masked tokens."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.stream.batch import Batch
from ...data.stream.masking import NO_LABEL
from ...model.heads import Logits, PretrainingModel
from ..settings import DistillSettings
from .cross_entropy import count_labels
from .losses import Loss, Losses


def distillation_losses(settings: DistillSettings, teacher: PretrainingModel) -> Losses:
    """Unlike the other objectives, this one needs more than the settings."""

    def softened(logits: Tensor) -> Tensor:
        return (logits[..., : teacher.vocab_size].float() / settings.temperature).log_softmax(dim=-1)

    def total(logits: Logits, batch: Batch) -> Tensor:
        with torch.no_grad():
            segments = batch.segments if teacher.settings.segments > 1 else None
            wanted = softened(teacher(batch.input_ids, batch.positions, batch.targets, segments).tokens)
        divergence = F.kl_div(softened(logits.tokens), wanted, reduction="none", log_target=True).sum(dim=-1)
        # The square keeps the gradient's size the same at any temperature.
        return settings.temperature**2 * divergence.where(batch.labels != NO_LABEL, 0).sum()

    return {"distill_loss": Loss(total, lambda batch: count_labels(batch.labels), weight=settings.weight)}
