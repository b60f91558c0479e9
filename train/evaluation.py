"""Score the model on held-out rows, whose masks never change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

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


class Evaluation(NamedTuple):
    means: dict[str, float]  # of each named loss
    samples: list[str]


@dataclass(frozen=True)
class Evaluator:
    engine: Engine
    losses: Losses
    mixture: Mixture
    max_rows: int
    pair_task: PairTask

    @torch.no_grad()
    @uncompiled
    def evaluate(self, seq_len: int) -> Evaluation | None:
        """Returns None if there are no held-out rows."""
        self.engine.model.eval()
        self.engine.exchange.finish()
        # These rows have no pairs, so that the held-out loss can be compared between any two runs.
        means, samples = self._score(Rows.held_out(self.mixture, seq_len), seq_len, self.losses)
        if self.pair_task != "none":
            others = {name: loss for name, loss in self.losses.items() if name not in means}
            means |= self._score(Rows.held_out(self.mixture, seq_len, self.pair_task), seq_len, others).means
        self.engine.model.train()
        return Evaluation(means, samples) if "loss" in means else None

    def _score(self, rows: Rows, seq_len: int, losses: Losses) -> Evaluation:
        """A loss that counts nothing in these rows is left out."""
        engine, ranks, samples = self.engine, self.engine.ranks, list[str]()
        totals, counts = dict.fromkeys(losses, torch.zeros((), dtype=torch.float64)), dict.fromkeys(losses, 0.0)
        own = shard_of(range(min(self.max_rows, rows.per_epoch)), ranks.rank, ranks.size)
        stride = engine.settings.schedules.micro_batch_at(seq_len, engine.micro_batch)
        for on_host in (rows.batch(own[start : start + stride]) for start in range(0, len(own), stride)):
            logits, batch = engine.forward(on_host)
            for name, loss in losses.items():
                if count := float(loss.count(on_host)):
                    totals[name], counts[name] = totals[name] + loss.total(logits, batch), counts[name] + count
            if ranks.is_leader and not samples:
                samples = list(_samples(on_host, logits.tokens.argmax(dim=-1).cpu(), self.mixture))
            watchdog.beat()
        sums = {name: ranks.sum(totals[name], counts[name]) for name in losses}
        return Evaluation({name: total / count for name, (total, count) in sums.items() if count}, samples)


def _samples(batch: Batch, guesses: torch.Tensor, mixture: Mixture) -> Iterator[str]:
    """Each target reads [guess], or [guess|truth] where they differ."""
    spell = mixture.first.tokenizer().id_to_token
    for row in range(min(SAMPLE_ROWS, len(guesses))):
        words = [spell(token) or "" for token in batch.input_ids[row, : batch.lengths[row]].tolist()]
        for place, label, guess in torch.stack((batch.targets[row], batch.labels[row], guesses[row]), 1).tolist():
            if label != NO_LABEL:
                words[place] = f"[{spell(guess)}]" if guess == label else f"[{spell(guess)}|{spell(label)}]"
        yield " ".join(words[:SAMPLE_TOKENS])
