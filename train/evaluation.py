"""Score the model on held-out rows, whose masks never change."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from ..data.batch import Batch
from ..data.masking import NO_LABEL
from ..data.mixture import Mixture
from ..data.rows import Rows
from ..data.settings import PairTask
from ..data.stream import share
from . import watchdog
from .engine.compiling import uncompiled
from .engine.engine import Engine
from .loss import label_counts, summed_loss, summed_scores

SAMPLE_ROWS = 4
SAMPLE_TOKENS = 128


class Scores(NamedTuple):
    loss: float
    accuracy: float
    samples: list[str]
    pairs: tuple[float, float] | None  # loss and accuracy


@torch.no_grad()
@uncompiled
def evaluate(engine: Engine, mixture: Mixture, step: int) -> Scores | None:
    """At the length of the step's phase. None if there is nothing held out to score."""
    ranks, model, seq_len = engine.ranks, engine.model, engine.settings.phase_at(step).seq_len
    loss, correct, masked = torch.zeros(3, dtype=torch.float64, device=ranks.device)
    samples: list[str] = []
    model.eval()
    engine.exchange.finish()
    for on_host in _own_batches(engine, mixture, seq_len, "none"):
        (logits, _), batch = engine.forward(on_host)
        guesses = logits.argmax(dim=-1)
        loss += summed_loss(logits, batch.labels)
        correct += (guesses == batch.labels).sum()
        masked += (batch.labels != NO_LABEL).sum()
        if ranks.is_leader and not samples:
            samples = list(_samples(on_host, guesses.cpu(), mixture))
    pairs = None if engine.settings.data.pair_task == "none" else _score_pairs(engine, mixture, seq_len)
    model.train()
    total_loss, total_correct, total = ranks.sum(loss, correct, masked)
    return Scores(total_loss / total, total_correct / total, samples, pairs) if total else None


def _score_pairs(engine: Engine, mixture: Mixture, seq_len: int) -> tuple[float, float] | None:
    """On rows of their own, so that the held-out loss compares with that of runs without pairs."""
    sums = torch.zeros(6, dtype=torch.float64, device=engine.ranks.device)
    for logits, batch in map(engine.forward, _own_batches(engine, mixture, seq_len, engine.settings.data.pair_task)):
        sums += torch.cat((summed_scores(logits, batch), label_counts(batch)))
    _, loss, right, _, pairs, _ = engine.ranks.sum(*sums)
    return (loss / pairs, right / pairs) if pairs else None


def _own_batches(engine: Engine, mixture: Mixture, seq_len: int, pair_task: PairTask) -> Iterator[Batch]:
    settings, ranks = engine.settings, engine.ranks
    rows, stride = Rows.held_out(mixture, seq_len, pair_task), settings.rows_at(seq_len, engine.micro_batch)
    mine = share(range(min(settings.eval.rows, rows.per_epoch)), ranks.rank, ranks.size)
    for start in range(0, len(mine), stride):
        yield rows.batch(mine[start : start + stride])
        watchdog.beat()


def _samples(batch: Batch, guesses: torch.Tensor, mixture: Mixture) -> Iterator[str]:
    """Each target reads [guess], or [guess|truth] where they differ."""
    spell = mixture.first.tokenizer().id_to_token
    for row in range(min(SAMPLE_ROWS, len(guesses))):
        words = [spell(token) or "" for token in batch.input_ids[row, : batch.lengths[row]].tolist()]
        for place, label, guess in torch.stack((batch.targets[row], batch.labels[row], guesses[row]), 1).tolist():
            if label != NO_LABEL:
                words[place] = f"[{spell(guess)}]" if guess == label else f"[{spell(guess)}|{spell(label)}]"
        yield " ".join(words[:SAMPLE_TOKENS])
