"""Decide whether an update is released: it must have learnt its corrections, and have lost almost nothing."""

import json
from contextlib import suppress
from dataclasses import replace

from ...common.console import listed
from ...common.devices import best_device
from ...common.errors import UserError
from ...common.files import replace_text
from ...common.hashing import key
from ...tasks.examples import Example
from ...tasks.models.finding import read_spec
from ...tasks.models.opening import open_task_model
from ...tasks.predictor import Predictor
from ...tasks.scores import unknown_labels
from ..store import Release, Store

MARGIN = 0.01  # of the main metric, or one dev row's worth if that is more
NEW_CLASS_MARGIN = 0.015  # more classes make the old ones harder to tell
MUST_LEARN = 0.5  # of the errors that the corrections point out
DEV_SCORES = "dev_scores.json"  # in the server's state; it only saves scoring the earlier releases again


def judge(
    store: Store, task: str, current: Predictor, new: Predictor, corrections: list[Example], dev: list[Example]
) -> tuple[bool, str]:
    """Return whether to release `new`, and the figures that decide it."""
    # Rows of a class that is only now learnt must not make up for losses on the others.
    unknown = unknown_labels(dev, current.model.spec)
    dev = [example for example in dev if unknown.isdisjoint(example.labels or [example.label])] or dev
    (metric, before), (_, after) = (model.score(dev).main for model in (current, new))
    adds_classes = len(new.model.spec.labels) > len(current.model.spec.labels)
    margin = max(NEW_CLASS_MARGIN if adds_classes else MARGIN, 1 / len(dev))
    best = _best_so_far(store, task, current, before, dev)
    # A model that an operator has put below the best must still be able to get updates, as long as they lose nothing.
    lowest = min(before, best - margin)
    verdict = (
        f"Held-out {metric} goes from {before:.4f} to {after:.4f}. "
        f"The best release so far has {best:.4f}, so it must be at least {lowest:.4f}."
    )
    errors = zip(corrections, current.score(corrections).errors, new.score(corrections).errors, strict=True)
    wrong = [(example, old, now <= old / 2) for example, old, now in errors if old]
    learnt = sum(old for _, old, is_learnt in wrong if is_learnt) / sum(old for _, old, _ in wrong) if wrong else 1.0
    verdict += f" Of the errors that were corrected, {learnt:.0%} are gone, and {MUST_LEARN:.0%} must be."
    if unlearnt := [example.location for example, _, is_learnt in wrong if not is_learnt]:
        verdict += f" Not learnt: the rows {listed(unlearnt, 5)}."
    return after >= lowest - 1e-9 and learnt >= MUST_LEARN, verdict


def _best_so_far(store: Store, task: str, current: Predictor, its_score: float, dev: list[Example]) -> float:
    """Return the best score on this dev set among the releases with today's classes that were not rolled back."""
    path, dev_key = store.path.with_name(DEV_SCORES), f"{key(*map(ascii, map(_content, dev))):016x}"
    known: dict[str, dict[str, float]] = {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(path.read_bytes())
    scores = known.setdefault(dev_key, {})
    releases = [release for release in store.history()[task] if _has_all_labels(release, current)]
    scores[current.model.version()] = its_score
    for release in releases:
        with suppress(UserError):  # its folder may have been removed
            if release.version not in scores:
                earlier = Predictor(open_task_model(release.model, best_device(), release.backbone))
                if (earlier.model.spec.kind, earlier.model.version()) == (current.model.spec.kind, release.version):
                    scores[release.version] = earlier.score(dev).main[1]
    replace_text(path, json.dumps(known))
    return max([its_score, *(scores.get(release.version, its_score) for release in releases)])


def _has_all_labels(release: Release, current: Predictor) -> bool:
    with suppress(UserError):  # its folder may have been removed, while its score is known
        if spec := read_spec(release.model):
            return len(spec.labels) >= len(current.model.spec.labels)
    return True


def _content(example: Example) -> Example:
    return replace(example, location="", id=None)
