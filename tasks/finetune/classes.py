"""Give every class its chance: a stratified dev split, more rows for rare classes, and a check of the result."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable

from ...common.console import listed, warn
from ...common.errors import UserError
from ...common.hashing import key
from ..examples import Example
from ..kinds.kind import Kind, Scored

ENOUGH_ROWS = 100  # a class with that many rows is learnt without help
FEW_ROWS = 30


def split_off_dev(examples: list[Example], kind: Kind, fraction: float) -> tuple[list[Example], list[Example]]:
    """Return the training and dev examples. Those with one `split_key` stay together, and each class is trained on."""
    keys = [key("dev", *kind.split_key(example)) for example in examples]
    groups: dict[int, set[str]] = defaultdict(set)
    for group, example in zip(keys, examples, strict=True):
        groups[group].update(kind.classes(example))
    left = Counter(name for names in groups.values() for name in names)

    def rarest_class(group: int) -> tuple[int, str]:
        return min(((left[name], name) for name in groups[group]), default=(len(groups), ""))

    # Taking groups at even intervals from a list that is sorted by class gives each class its fraction.
    in_dev: set[int] = set()
    taken = Counter[str]()
    for seen, group in enumerate(sorted(groups, key=lambda group: (rarest_class(group), group), reverse=True), start=1):
        is_due = len(in_dev) < min(max(1, round(fraction * seen)), len(groups) - 1)
        lacks_a_match = kind.embeds and any(taken[name] == 1 for name in groups[group])  # a search needs two of a class
        if (is_due or lacks_a_match) and all(left[name] > 1 for name in groups[group]):
            in_dev.add(group)
            taken.update(groups[group])
            left.subtract(groups[group])
    if not in_dev:
        raise UserError("There are too few different rows to set some aside for scoring. Give a file as --dev.")
    warn(f"With no --dev, train.dev_share={fraction:g} of the rows is set aside for scoring.")
    train = [example for group, example in zip(keys, examples, strict=True) if group not in in_dev]
    return train, [example for group, example in zip(keys, examples, strict=True) if group in in_dev]


def with_rare_classes_repeated(examples: list[Example], kind: Kind) -> list[Example]:
    """Repeat a class's rows until it has about as many as the average class, or enough. That at most doubles them."""
    counts = Counter(name for example in examples for name in kind.classes(example))
    wanted = min(ENOUGH_ROWS, len(examples) // max(1, len(counts)))
    times = {name: wanted // count for name, count in counts.items() if wanted // count > 1}
    if times:
        warn(f"The rows of rare classes are repeated: {listed([f'{name} {n} times' for name, n in times.items()])}.")
    return [one for one in examples for _ in range(max((times.get(name, 1) for name in kind.classes(one)), default=1))]


def few_of_each_class(examples: list[Example], kind: Kind) -> list[Example]:
    counts, chosen = Counter[str](), []
    for example in random.Random(0).sample(examples, len(examples)):
        names = list(kind.classes(example)) or [""]
        if min(counts[name] for name in names) < FEW_ROWS:
            counts.update(names)
            chosen.append(example)
    return chosen


def never_predicted(
    on_dev: Scored, training: list[Example], kind: Kind, score: Callable[[list[Example]], Scored]
) -> list[str]:
    """Return the classes of which no row is recognised. One without dev rows is tried on some of its training rows."""
    untried = defaultdict(list)
    for example in dict.fromkeys(training) if on_dev.classes else ():
        for name in kind.classes(example):
            if not on_dev.classes.get(name, {}).get("support"):
                untried[name].append(example)
    rows = [example for examples in untried.values() for example in examples[:FEW_ROWS]]
    return sorted({*on_dev.never_right(), *(untried.keys() & score(rows).never_right() if rows else ())})
