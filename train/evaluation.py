"""Evaluate the model on held-out packed sequences (rows), which are masked the same way every time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from tokenizers import Tokenizer
from torch import Tensor

from ..common.errors import UserError
from ..data.scoring.minimal_pairs import Probe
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
    probe: Probe | None

    @torch.no_grad()
    @uncompiled
    def evaluate(self, seq_len: int, details: bool = False) -> Evaluation | None:
        """Return None if there is nothing to evaluate on. Any of the SURVIVABLE errors is raised on all ranks.

        The `details` are the loss of each corpus of a mixture, and the accuracy on the probe.
        """
        self.engine.model.eval()
        self.engine.exchange.finish()
        # The MLM loss is measured on rows without sentence pairs, so that any two runs can be compared.
        means, samples, masked = self._score(Rows.held_out(self.mixture, seq_len), seq_len, self.losses)
        if self.pair_task != "none":
            others = {name: loss for name, loss in self.losses.items() if name not in means}
            means |= self._score(Rows.held_out(self.mixture, seq_len, self.pair_task), seq_len, others).means
        if details:
            means |= self._corpus_losses(seq_len) if len(self.mixture.corpora) > 1 else {}
            means |= {"probe_accuracy": self._probe_accuracy(self.probe)} if self.probe else {}
        self.engine.model.train()
        return Evaluation(means, samples, masked) if means else None

    def _corpus_losses(self, seq_len: int) -> dict[str, float]:
        """Each corpus gets an equal part of the rows, so that a small one shows as clearly as a large one."""
        names, losses = [corpus.path.absolute().name for corpus in self.mixture.corpora], dict[str, float]()
        part = replace(self, max_rows=math.ceil(self.max_rows / len(names)))
        for number, (name, corpus) in enumerate(zip(names, self.mixture.corpora, strict=True), start=1):
            rows, label = Rows.held_out(Mixture.of(corpus), seq_len), name + f"-{number}" * (names.count(name) > 1)
            means = part._score(rows, seq_len, {"loss": self.losses["loss"]}).means
            losses |= {f"loss/{label}": mean for mean in means.values()}
        return losses

    def _probe_accuracy(self, probe: Probe) -> float:
        ranks, pairs, right, failure = self.engine.ranks, len(probe.sentences) // 2, 0, None

        def predict(input_ids: Tensor, targets: Tensor) -> Tensor:
            watchdog.heartbeat()
            positions = torch.arange(input_ids.shape[1]).expand_as(input_ids)
            inputs = (tensor.to(ranks.device) for tensor in (input_ids, positions, targets))
            return cast(Tensor, self.engine.model(*inputs).tokens)

        try:
            right = sum(probe.outcomes(range(ranks.rank, pairs, ranks.size), predict))
        except SURVIVABLE as error:
            failure = error.with_traceback(None)
        ranks.raise_on_all(failure)
        return ranks.sum(right)[0] / pairs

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
