"""Choose the size, the batch, the steps and the phases that make the most of a corpus and a budget."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any

from ...common.settings import flatten, validate_sections
from ...data.settings import HELD_OUT_ROWS
from ...data.stream.mixture import Mixture
from ...train.estimates.footprint import weightless_model
from ...train.settings import Settings
from ..budget import EVALUATIONS, FEWEST_STEPS_BETWEEN_EVALUATIONS
from ..loader import load_settings
from .machines import Machines
from .sizes import CONTINUED, RETRAINED, SIZES, Size, for_post_ln

TOKENS_PER_PARAMETER = 200
MAX_EPOCHS, MAX_CONTINUED_EPOCHS, DROPOUT_FROM_EPOCHS = 40, 3, 10
BATCH_GROWTH = (2, 4, 8)
SMALLEST_BATCH_TOKENS, FEWEST_STEPS_OF_A_RAISED_BATCH = 2**10, 2_000
BUSY = 0.8  # the fraction of the time that the GPUs should compute
EFFICIENT, NEARLY_AS_MUCH = 0.7, 0.8
LONG_DOCUMENTS = 0.1  # the fraction of the text that must be long enough for a phase of longer rows
EVALUATING = 0.03  # the fraction of the time that evaluations may take
RESERVE = 0.1  # the fraction of a predicted budget that is left for the start, the saves and the export
_PROBE_STEPS = 1_000  # enough for every phase to have its fraction


@dataclass(frozen=True)
class Request:
    given: dict[str, Any]  # the user's settings, which a plan keeps
    mixture: Mixture
    seconds: float

    @property
    def tokens_per_epoch(self) -> float:
        """Count the tokens after which the corpus that is repeated most has been read once."""
        corpora = zip(self.mixture.corpora, self.mixture.fractions, strict=True)
        return float(min(corpus.manifest.count_tokens("train") / fraction for corpus, fraction in corpora))

    def change(self, settings: Settings, changes: dict[str, Any]) -> Settings:
        values = flatten(settings) | {name: value for name, value in changes.items() if name not in self.given}
        return validate_sections(Settings, values).model_copy(update={"teacher": settings.teacher})


@dataclass(frozen=True)
class Draft:
    request: Request
    size: Size
    machines: Machines
    settings: Settings
    seconds_per_step: float
    spare_seconds: float  # for the start, the saves and the export
    batch_growth: int = 1

    @property
    def max_epochs(self) -> int:
        return MAX_CONTINUED_EPOCHS if self.size is CONTINUED else MAX_EPOCHS

    @property
    def tokens(self) -> int:
        return self.settings.schedules.tokens_through(self.settings.train.steps)

    @property
    def epochs(self) -> float:
        return self.tokens / self.request.tokens_per_epoch

    @property
    def seconds(self) -> float:
        return self.settings.train.steps * self.seconds_per_step * (1 + EVALUATING)

    @property
    def steps_in_time(self) -> int:
        return int((self.request.seconds - self.spare_seconds) / (self.seconds_per_step * (1 + EVALUATING)))

    @property
    def ends_early(self) -> bool:
        """Whether the limit on the epochs ends the run before its time does."""
        return self.settings.train.steps < self.steps_in_time

    @property
    def layer_parameters(self) -> int:
        layers = weightless_model(self.settings.model, self.request.mixture.vocabulary.size).encoder.layers
        return sum(weight.numel() for weight in layers.parameters())

    @property
    def efficiency(self) -> float:
        """The speed of each GPU, as a fraction of that of one GPU alone."""
        job = self.settings, self.request.mixture.vocabulary.size
        alone = replace(self.machines, count=1).predicted_seconds(*job)
        return alone / (self.machines.count * self.machines.predicted_seconds(*job))

    def fitted(self) -> "Draft":
        """Give the run as many steps as the time and the corpus allow, and evaluations to suit them."""
        request, tokens_per_step = self.request, self.tokens / self.settings.train.steps
        steps = max(1, min(self.steps_in_time, int(self.max_epochs * request.tokens_per_epoch / tokens_per_step)))
        longest = max(phase.seq_len for phase in self.settings.schedules.phases)
        rows = int(3 * EVALUATING * steps * tokens_per_step / ((EVALUATIONS + 2) * longest))  # forward passes only
        every = max(FEWEST_STEPS_BETWEEN_EVALUATIONS, steps // EVALUATIONS)
        changes = {"train.steps": steps, "eval.every": every, "eval.rows": min(HELD_OUT_ROWS, max(8, rows))}
        return replace(self, settings=request.change(self.settings, changes))

    def timed(self) -> "Draft":
        start, seconds_per_step = self.machines.timed_seconds(self.settings)
        # The export takes about as long as the start, since both are mostly imports.
        return replace(self, seconds_per_step=seconds_per_step, spare_seconds=2 * start).fitted()


def best_draft(request: Request, machines: Machines) -> Draft:
    """Return the largest model that gets enough tokens for its size, or else the smallest."""
    for size in reversed(_candidates(request)):
        draft = _draft(request, size, _template(request, size), machines)
        if draft.tokens >= TOKENS_PER_PARAMETER * draft.layer_parameters:
            break
    return draft


def on_fewer_gpus(draft: Draft) -> Draft | None:
    """Find the fewest GPUs that do nearly as much, or else the most that are used well, if these are not."""
    template = _template(draft.request, draft.size)
    others = [_draft(draft.request, draft.size, template, machines) for machines in draft.machines.fewer()]
    if enough := [other for other in others if other.tokens >= NEARLY_AS_MUCH * draft.tokens]:
        return enough[-1]
    return next((other for other in others if draft.efficiency < EFFICIENT <= other.efficiency), None)


def _candidates(request: Request) -> list[Size]:
    given = request.given
    if given.get("model.init_from"):
        settings = _template(request, CONTINUED)
        retrained = settings.model.source_layers or settings.model.new_vocabulary or settings.distill.teacher
        return [RETRAINED if retrained else CONTINUED]
    sizes = [for_post_ln(size) for size in SIZES] if given.get("model.arch") == "bert" else SIZES
    if "model.hidden" not in given:
        return sizes
    width = float(given["model.hidden"])
    return [min(sizes, key=lambda size: abs(size.value("model.hidden") - width))]


def _template(request: Request, size: Size) -> Settings:
    given, changes = request.given, size.changes | {"train.steps": _PROBE_STEPS}
    length = size.value("data.seq_len")
    one_phase = "data.seq_len" in given or _long_fraction(request.mixture, 2 * length) < LONG_DOCUMENTS
    if one_phase and not any(name.startswith("phase2.") for name in given):
        changes |= {"phase2.share": 0, "phase2.seq_len": None}
    # A plan is for a new run, so it must not find the settings of an earlier one.
    return load_settings(size.recipe, changes | given | {"run.dir": os.devnull})


def _long_fraction(mixture: Mixture, length: int) -> float:
    """Estimate the fraction of the tokens that are in documents of at least this length."""
    total = 0.0
    for corpus, fraction in zip(mixture.corpora, mixture.fractions, strict=True):
        tokens = [count * 2**power for power, count in enumerate(corpus.manifest.length_histogram)]
        total += fraction * (sum(tokens[length.bit_length() - 1 :]) / sum(tokens) if tokens else 1.0)
    return total


def _usual_batch_tokens(tokens: float) -> float:
    """A power law through the batches of `small`, at 20M tokens, and of `base`, at 37B."""
    return max(SMALLEST_BATCH_TOKENS, float(2**19 * (tokens / 37e9) ** 0.75))


def _draft(request: Request, size: Size, template: Settings, machines: Machines) -> Draft:
    """Start from the usual batch for the run's length, and raise it while the GPUs wait and the time is short."""
    alone = _with_batch(request, size, template, replace(machines, count=1), 2**22)
    computing_per_token = alone.seconds / alone.tokens / machines.count
    tokens = min(request.seconds / computing_per_token, alone.max_epochs * request.tokens_per_epoch)
    draft = _with_batch(request, size, template, machines, _usual_batch_tokens(tokens))
    for growth in BATCH_GROWTH:
        if draft.ends_early or draft.tokens * computing_per_token >= BUSY * draft.seconds:
            break
        raised = _with_batch(request, size, template, machines, growth * _usual_batch_tokens(tokens))
        if raised.settings.train.steps < FEWEST_STEPS_OF_A_RAISED_BATCH:
            break
        if raised.settings.train.global_batch > draft.settings.train.global_batch:
            draft = replace(raised, batch_growth=growth)
    if draft.epochs > DROPOUT_FROM_EPOCHS and not template.model.init_from:
        return replace(draft, settings=request.change(draft.settings, {"model.dropout": 0.1}))
    return draft


def _with_batch(request: Request, size: Size, template: Settings, machines: Machines, batch_tokens: float) -> Draft:
    length = template.data.seq_len
    unit = machines.count * math.ceil(max(phase.seq_len for phase in template.schedules.phases) / length)
    doublings = min(round(math.log2(batch_tokens / length / unit)), int(math.log2(2**20 / unit)))
    # Every rank gets the same number of rows in every phase.
    settings = request.change(template, {"train.global_batch": unit * 2 ** max(0, doublings)})
    smaller = min(1, settings.train.global_batch * length / size.batch_tokens)
    settings = request.change(settings, {"optimizer.lr": float(f"{template.optimizer.lr * math.sqrt(smaller):.2g}")})
    seconds_per_step = machines.predicted_seconds(settings, request.mixture.vocabulary.size) / _PROBE_STEPS
    return Draft(request, size, machines, settings, seconds_per_step, RESERVE * request.seconds).fitted()
