"""Detect that a run has diverged, and find the rank and the rows at fault."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from tokenizers import Tokenizer

from ..data.stream.batch import Batch
from .checkpoint.progress import Progress
from .engine.compiling import uncompiled
from .engine.engine import Engine, Update
from .objectives.cross_entropy import count_labels, summed_loss
from .objectives.losses import mean_factors, totals_of
from .schedule import Schedules
from .settings import DivergenceSettings

AVERAGE_STEPS = 20  # the loss is averaged plainly over its first steps, and then with this time constant
PATIENCE_AT_PHASE_END = 3
WRECKED = 2  # times the loss of guessing uniformly
# In nats: about twice the standard deviation of the loss of one row, and of one masked token.
ROW_NOISE, TOKEN_NOISE = 1.5, 6.0
NATS_PER_MASK_RATE = 12  # generous: masking everything raises the loss only to the unigram entropy
MAX_RANKS_REPORTED = 4


class Diverged(NamedTuple):
    progress: Progress
    diagnosis: str


@dataclass(frozen=True)
class Detector:
    settings: DivergenceSettings
    schedules: Schedules
    vocab_size: int
    is_branch: bool

    def next_progress(self, before: Progress, loss: float, update: Update, tokens: int, next_row: int) -> Progress:
        step = before.step + 1
        average, lowest = self._baseline(before)
        usual = loss if average is None else average
        spiked = 0 < self.settings.spike < loss - usual
        risen = self._is_wrecked(loss) or (lowest is not None and loss - lowest > self._allowed_rise(step, tokens))
        # An fp16 overflow is routine, and not a bad step, as long as the loss scaler can still lower the scale.
        bad = spiked or risen or not math.isfinite(loss) or (update.skipped and not update.scale_too_high)
        count = (0 if average is None else before.averaged_steps) + (not bad)
        if not bad:
            average = usual + (loss - usual) / min(count, AVERAGE_STEPS)
            # One lucky batch at the start must not set the baseline for good.
            lowest = average if lowest is None or count <= AVERAGE_STEPS else min(lowest, average)
        return Progress(
            step=step,
            next_row=next_row,
            tokens=before.tokens + tokens,
            skipped_steps=before.skipped_steps + update.skipped,
            bad_steps=before.bad_steps + 1 if bad else 0,
            usual_loss=average,
            averaged_steps=count,
            lowest_loss=lowest,
        )

    def has_diverged(self, progress: Progress, loss: float) -> bool:
        """At the end of a phase there is no waiting: a new length would take the risen loss for its baseline."""
        if progress.step == self.schedules.steps and not math.isfinite(loss):
            return True
        suspect = progress.bad_steps >= PATIENCE_AT_PHASE_END or self._is_wrecked(loss)
        return (suspect and self.schedules.ends_phase(progress.step)) or progress.bad_steps >= self.settings.patience

    def _is_wrecked(self, loss: float) -> bool:
        """This needs no baseline, so it also holds at a new length and in a branch."""
        return self.settings.rise > 0 and loss > WRECKED * math.log(self.vocab_size)

    def _baseline(self, before: Progress) -> tuple[float | None, float | None]:
        schedules, step = self.schedules, before.step + 1
        if schedules.phase_at(step).seq_len != schedules.phase_at(before.step).seq_len:
            return None, None  # the loss may jump, because the later positions may be untrained
        if before.lowest_loss is None:
            return before.usual_loss, before.usual_loss
        harder = max(0, schedules.mask_rate(step) - schedules.mask_rate(before.step))
        return before.usual_loss, before.lowest_loss + NATS_PER_MASK_RATE * harder

    def _allowed_rise(self, step: int, tokens: int) -> float:
        schedules = self.schedules
        rows, masked = (
            schedules.rows_through(step) - schedules.rows_through(step - 1),
            tokens * schedules.mask_rate(step),
        )
        # A learning rate that is raised again after its decay raises the loss for a while.
        rewarmed = self.is_branch or any(phase.lr and phase.steps.start <= step for phase in schedules.phases[1:])
        noise = ROW_NOISE / math.sqrt(rows) + TOKEN_NOISE / math.sqrt(max(1, masked))
        return (self.settings.rise or math.inf) * (2 if rewarmed else 1) + noise


def diagnose(
    engine: Engine, tokenizer: Tokenizer, batch: Batch, rows: range, progress: Progress, loss: float, update: Update
) -> str:
    """Rerun the last bad step on each rank without communication, and report the ranks and rows that look faulty."""
    ranks = engine.ranks
    losses, finite = _rerun_locally(engine, batch)
    worst = int(losses.nan_to_num(nan=math.inf).argmax())
    text = tokenizer.decode(batch.input_ids[worst, :30].tolist(), skip_special_tokens=False)
    report = (
        f"  {ranks.name(ranks.rank)}, rows {rows[0]} to {rows[-1]}: "
        f"{'finite' if finite else 'non-finite'} gradient; row {rows[worst]} has loss {losses[worst]:.4g}: {text!r}"
    )
    results = sorted(ranks.gather((finite, -float(losses[worst].nan_to_num(nan=math.inf)), report)))
    at_fault = [result for result in results if not result[0]]
    lowest = f" from an average that had been down to {progress.lowest_loss:.4g}" if progress.lowest_loss else ""
    spike = f"a loss spike, to {loss:.4g}{lowest}"
    symptom = "non-finite gradients" if update.skipped else spike
    return "\n".join(
        [
            f"Steps {progress.step - progress.bad_steps + 1} to {progress.step} had {symptom}. "
            f"When each rank reruns its own rows, {len(at_fault)} of {ranks.size} ranks have a non-finite gradient:",
            *(report for *_, report in (at_fault or results)[:MAX_RANKS_REPORTED]),
        ]
    )


@uncompiled
def _rerun_locally(engine: Engine, batch: Batch) -> tuple[torch.Tensor, bool]:
    """Return each row's mean loss, and whether this rank's gradient is finite. ZeRO's state is not touched."""
    trained = [parameter for parameter in engine.model.parameters() if parameter.requires_grad]
    losses, finite = [], True
    # A full micro-batch might not fit in memory without compilation.
    rows = engine.settings.schedules.micro_batch_at(batch.input_ids.shape[1], engine.micro_batch // 4)
    for logits, micro in map(engine.forward, batch.split(rows)):
        factors = mean_factors(engine.losses, micro).to(micro.labels.device)
        loss = (totals_of(engine.losses, logits, micro) * factors).sum()
        finite &= all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, trained))
        for row, labels in zip(logits.tokens.detach().split(1), micro.labels.split(1), strict=True):
            losses.append(float(summed_loss(row, labels)) / max(1, int(count_labels(labels))))
    return torch.tensor(losses), finite
