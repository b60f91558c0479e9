"""Turn a budget in tokens or epochs into steps, and limit the epochs of a shipped recipe."""

import re
import statistics
from bisect import bisect_left
from collections.abc import Callable
from decimal import Decimal

from ..common.errors import UserError
from ..data.stream.mixture import Mixture, open_mixture
from ..data.stream.order import Order
from ..train.checkpoint.progress import legs_after
from ..train.settings import Settings

MAX_RECIPE_EPOCHS = 100
EVALUATIONS, FEWEST_STEPS_BETWEEN_EVALUATIONS = 10, 20  # in a run that is shortened
_MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "G": 10**9, "T": 10**12}
_MAX_TOKENS = 10**15


def steps_for_tokens(settings: Settings, value: object) -> int:
    return settings.steps_for(_token_count(value))


def steps_for_epochs(settings: Settings, value: object, format_1_order: bool) -> int:
    if not re.fullmatch(r"\d{0,6}\.?\d+", str(value)) or not (epochs := float(str(value))):
        raise UserError(f"train.epochs={str(value)[:80]} is not a number above 0, such as 3 or 0.5.")
    mixture = _open_for_training(settings)
    if format_1_order:  # such a run left the [CLS] and [SEP] of a row's last sequence out of its budget
        manifests = [corpus.manifest for corpus in mixture.corpora]
        tokens = sum(one.count_tokens("train") + 2 * one.count_documents("train") for one in manifests)
        return settings.steps_for(max(1, round(epochs * tokens)))
    return _first_steps_with(settings, mixture, lambda seen: seen >= epochs)


def limit_epochs(settings: Settings, eval_is_given: bool) -> tuple[Settings, list[str]]:
    """Shorten a run whose budget is a shipped recipe's. Return a remark too, if it was shortened."""
    steps = settings.train.steps
    try:
        mixture = _open_for_training(settings)
    except UserError:
        return settings, []  # whatever needs the corpus reports that
    own = max(1, _first_steps_with(settings, mixture, lambda seen: seen > MAX_RECIPE_EPOCHS) - 1)
    if steps <= own or steps <= (limit := own + _steps_not_counted(settings, mixture, own)):
        return settings, []
    # Overfitting is likely, and only evaluations along the way find the best model.
    every = min(settings.eval.every, max(FEWEST_STEPS_BETWEEN_EVALUATIONS, own // EVALUATIONS))
    changes = {
        "train": settings.train.model_copy(update={"steps": limit}),
        "eval": settings.eval if eval_is_given else settings.eval.model_copy(update={"every": every}),
    }
    return settings.model_copy(update=changes), [
        f"The recipe's {steps:,} steps would be {_epochs_in(settings, mixture, steps):,.0f} epochs of this corpus, so "
        f"the run is shortened to {limit:,} steps, for {_epochs_in(settings, mixture, own):,.0f} epochs. "
        "Set train.steps, train.tokens or train.epochs for another length."
    ]


def _open_for_training(settings: Settings) -> Mixture:
    mixture = open_mixture(settings.data.corpus)
    for corpus in mixture.corpora:
        corpus.require_training_text()
    return mixture


def _first_steps_with(settings: Settings, mixture: Mixture, enough: Callable[[float], bool]) -> int:
    most = 1
    while not enough(_epochs_in(settings, mixture, most)):
        most *= 2
    return bisect_left(range(most), True, lo=1, key=lambda steps: enough(_epochs_in(settings, mixture, steps)))


def _epochs_in(settings: Settings, mixture: Mixture, steps: int) -> float:
    """An epoch shows every token. With weights that cannot be, so it is as many tokens as all the corpora have."""
    schedules = settings.schedules_over(steps)
    order = Order.of(mixture, settings.data.special_tokens, legs_after(0, schedules))
    epochs = order.epochs(schedules.rows_through(steps))
    return statistics.fmean(epochs, order.slots) if mixture.weighted else min(epochs)


def _steps_not_counted(settings: Settings, mixture: Mixture, limit: int) -> int:
    """A branch's inherited steps do not count if they were on another corpus, or would leave it none of its own."""
    if not settings.run.origin:
        return 0
    from ..train.checkpoint.run_dir import parse_run_name  # imports torch

    run, step = parse_run_name(settings.run.origin)
    if (record := run.newest_record()) is None:
        return 0
    step = record.progress.step if step is None else step
    return step if step >= limit or record.corpus_fingerprint != mixture.fingerprint else 0


def _token_count(value: object) -> int:
    parts = re.fullmatch(r"(\d+\.?\d*(?:E\+?\d\d?)?) ?([KMBGT]?)", re.sub(r"_|,(?=\d{3})", "", str(value)).upper())
    count = int(Decimal(parts[1]) * _MULTIPLES[parts[2]]) if parts else 0
    if not 0 < count <= _MAX_TOKENS:
        raise UserError(f"train.tokens={str(value)[:80]} is not a count from 1 to 1e15, such as 500M, 2.5B or 3e10.")
    return count
