"""Evaluate the model on held-out packed sequences (rows), which are masked the same way every time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from tokenizers import Tokenizer

from ..common.errors import UserError
from ..data.settings import PairTask
from ..data.stream.batch import Batch
from ..data.stream.loader import shard_of
from ..data.stream.masking import NO_LABEL
from ..data.stream.mixture import Mixture
from ..data.stream.rows import Rows
from .engine.compiling import uncompiled
from .engine.engine import Engine
from .objectives.losses import Losses
from .runtime import watchdog

SAMPLE_ROWS = 4
SAMPLE_TOKENS = 128
SURVIVABLE = (UserError, torch.OutOfMemoryError)  # the training state is intact after these, and can be saved


class Evaluation(NamedTuple):
    means: dict[str, float]  # by loss name
    samples: list[str]
    masked_tokens: int


@dataclass(frozen=True)
class Evaluator:
    engine: Engine
    losses: Losses
    mixture: Mixture
    tokenizer: Tokenizer
    max_rows: int
    pair_task: PairTask

    @torch.no_grad()
    @uncompiled
    def evaluate(self, seq_len: int) -> Evaluation | None:
        """Return None if there are no held-out rows. Any of the SURVIVABLE errors is raised on all ranks."""
        self.engine.model.eval()
        self.engine.exchange.finish()
        # The MLM loss is measured on rows without sentence pairs, so that any two runs can be compared.
        means, samples, masked = self._score(Rows.held_out(self.mixture, seq_len), seq_len, self.losses)
        if self.pair_task != "none":
            others = {name: loss for name, loss in self.losses.items() if name not in means}
            means |= self._score(Rows.held_out(self.mixture, seq_len, self.pair_task), seq_len, others).means
        self.engine.model.train()
        return Evaluation(means, samples, masked) if "loss" in means else None

    def _score(self, rows: Rows, seq_len: int, losses: Losses) -> Evaluation:
        """Compute the mean of each loss over all ranks. Omit a loss that has no targets in these rows."""
        engine, ranks, samples = self.engine, self.engine.ranks, list[str]()
        totals, counts = dict.fromkeys(losses, torch.zeros((), dtype=torch.float64)), dict.fromkeys(losses, 0.0)
        own = shard_of(range(min(self.max_rows, rows.per_epoch)), ranks.rank, ranks.size)
        stride = engine.settings.schedules.micro_batch_at(seq_len, engine.micro_batch)
        failure = None
        try:
            for on_host in (rows.batch(own[start : start + stride]) for start in range(0, len(own), stride)):
                logits, batch = engine.forward(on_host)
                for name, loss in losses.items():
                    if count := float(loss.count(on_host)):
                        totals[name], counts[name] = totals[name] + loss.total(logits, batch), counts[name] + count
                if ranks.is_leader and not samples:
                    samples = list(_samples(on_host, logits.tokens.argmax(dim=-1).cpu(), self.tokenizer))
                watchdog.heartbeat()
        except SURVIVABLE as error:
            failure = error.with_traceback(None)  # the traceback would keep the activations in memory
        ranks.raise_on_all(failure)
        sums = {name: ranks.sum(totals[name], counts[name]) for name in losses}
        means = {name: total / count for name, (total, count) in sums.items() if count}
        return Evaluation(means, samples, int(sums["loss"][1]) if "loss" in sums else 0)


def _samples(batch: Batch, predictions: torch.Tensor, tokenizer: Tokenizer) -> Iterator[str]:
    """Decode a few rows. A masked token is shown as [prediction], or as [prediction|label] if that is wrong."""
    to_token = tokenizer.id_to_token
    for row in range(min(SAMPLE_ROWS, len(predictions))):
        words = [to_token(token) or "" for token in batch.input_ids[row, : batch.lengths[row]].tolist()]
        for index, label, guess in torch.stack((batch.targets[row], batch.labels[row], predictions[row]), 1).tolist():
            if label != NO_LABEL:
                words[index] = f"[{to_token(guess)}]" if guess == label else f"[{to_token(guess)}|{to_token(label)}]"
        yield " ".join(words[:SAMPLE_TOKENS])
