"""Decide whether an update is released: it must have learnt its corrections, and have lost almost nothing."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...common.console import listed
from ...common.devices import best_device
from ...common.errors import UserError
from ...common.files import replace_text
from ...common.hashing import key
from ...tasks.examples import Example
from ...tasks.kinds.kind import Scored
from ...tasks.models.opening import open_task_model
from ...tasks.predictor import Predictor
from ...tasks.scores import score
from ..store import Store

MARGIN = 0.01  # of the main metric, or one dev row's worth if that is more
MUST_LEARN = 0.5  # of the errors that the corrections point out
DEV_SCORES = "dev_scores.json"  # in the server's state; it only saves scoring the earlier releases again


def judge(
    store: Store, task: str, current: Predictor, new: Predictor, corrections: list[Example], dev: list[Example]
) -> tuple[bool, str]:
    """Return whether to release `new`, and the figures that decide it."""
    (metric, before), (_, after) = (_scored(model, dev).main for model in (current, new))
    best, margin = _best_so_far(store, task, current, before, dev), max(MARGIN, 1 / len(dev))
    # A model that an operator has put below the best must still be able to get updates, as long as they lose nothing.
    lowest = min(before, best - margin)
    verdict = (
        f"Held-out {metric} goes from {before:.4f} to {after:.4f}. "
        f"The best release so far has {best:.4f}, so it must be at least {lowest:.4f}."
    )
    errors = zip(corrections, _scored(current, corrections).errors, _scored(new, corrections).errors, strict=True)
    wrong = [(example, old, now <= old / 2) for example, old, now in errors if old]
    learnt = sum(old for _, old, is_learnt in wrong if is_learnt) / sum(old for _, old, _ in wrong) if wrong else 1.0
    verdict += f" Of the errors that were corrected, {learnt:.0%} are gone, and {MUST_LEARN:.0%} must be."
    if unlearnt := [example.location for example, _, is_learnt in wrong if not is_learnt]:
        verdict += f" Not learnt: the rows {listed(unlearnt, 5)}."
    return after >= lowest - 1e-9 and learnt >= MUST_LEARN, verdict


def _scored(predictor: Predictor, examples: Sequence[Example]) -> Scored:
    return score(predictor.model.spec.kind, examples, predictor.predict(examples))


def _best_so_far(store: Store, task: str, current: Predictor, its_score: float, dev: list[Example]) -> float:
    """Return the best score on this dev set among the releases that were not rolled back."""
    path, dev_key = store.path.with_name(DEV_SCORES), f"{key(*map(ascii, map(_content, dev))):016x}"
    known: dict[str, dict[str, float]] = {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(path.read_bytes())
    scores, releases = known.setdefault(dev_key, {}), store.history()[task]
    scores[current.model.version()] = its_score
    for release in releases:
        with suppress(UserError):  # its folder may have been removed
            if release.version not in scores:
                earlier = Predictor(open_task_model(release.model, best_device(), release.backbone))
                if (earlier.model.spec.kind, earlier.model.version()) == (current.model.spec.kind, release.version):
                    scores[release.version] = _scored(earlier, dev).main[1]
    replace_text(path, json.dumps(known))
    return max(scores.get(release.version, its_score) for release in releases)


def _content(example: Example) -> Example:
    return replace(example, location="", id=None)
