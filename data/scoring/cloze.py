"""Score masked tokens with any model, in batches that need no padding."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

BATCH_TOKENS = 2_048

# Takes input ids [rows, length] and indices [rows, slots] on the host, and returns the logits at those indices.
Predict = Callable[[Tensor, Tensor], Tensor]


class Cloze(NamedTuple):
    ids: Sequence[int]  # a whole sequence, with its special tokens and without masks
    hidden: Sequence[int]  # the indices to mask
    scored: Sequence[int]  # those of them whose true token is scored


@torch.no_grad()
def cloze_nats(clozes: Sequence[Cloze], mask_id: int, predict: Predict) -> list[float]:
    """Return the negative log-probability of each cloze's scored tokens, summed."""
    nats = [0.0] * len(clozes)
    by_length = sorted(range(len(clozes)), key=lambda index: (len(clozes[index].ids), len(clozes[index].scored)))
    for length, group in groupby(by_length, key=lambda index: len(clozes[index].ids)):
        for batch in torch.tensor(list(group)).split(max(1, BATCH_TOKENS // length)):
            indices = batch.tolist()
            for index, value in zip(indices, _score([clozes[at] for at in indices], mask_id, predict), strict=True):
                nats[index] = value
    return nats


def _score(batch: list[Cloze], mask_id: int, predict: Predict) -> list[float]:
    ids = torch.tensor([cloze.ids for cloze in batch])
    targets = pad_sequence([torch.tensor(cloze.scored) for cloze in batch], batch_first=True)  # 0 is never scored
    masked = ids.clone()
    for row, cloze in zip(masked, batch, strict=True):
        row[list(cloze.hidden)] = mask_id
    log_probs = predict(masked, targets).log_softmax(dim=-1, dtype=torch.float32)
    true = log_probs.gather(2, ids.gather(1, targets)[..., None].to(log_probs.device))[..., 0].cpu()
    return (-true.where(targets > 0, 0).sum(dim=1)).tolist()
