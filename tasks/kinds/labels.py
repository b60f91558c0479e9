"""Helpers for label names, used by the kinds that have classes."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...common.console import warn
from ...common.errors import UserError, suggestion
from ..examples import Example

MAX_LABELS = 10_000


def label_key(label: str) -> str:
    """Labels with the same key are one label: they differ only in case, width, spacing or invisible characters."""
    visible = (c for c in unicodedata.normalize("NFKC", label) if unicodedata.category(c) != "Cf")
    return " ".join("".join(visible).casefold().split())


def label_spellings(given: set[str], known: list[str], numbered: bool) -> dict[str, str]:
    """Map a file's labels to a model's, by their keys, or else by their index. Unknown labels map to themselves."""
    spelling = {label_key(label): label for label in known}
    if given and not any(label_key(label) in spelling for label in given):
        spelling = {str(number): label for number, label in enumerate(known)}
        if not (numbered and given <= spelling.keys()):
            raise UserError(f"The file has labels such as {sorted(given)[:5]}, and the model {known[:5]}. Rename them.")
    return {label: label if label in known else spelling.get(label_key(label), label) for label in given}


def labels_of_config(config: Any) -> list[str]:
    return [label for _, label in sorted((config.id2label or {}).items())]


def known_label(label: str, labels: list[str]) -> str:
    found = label if label in labels else next((one for one in labels if label_key(one) == label_key(label)), None)
    if found is None:
        raise UserError(
            f"The model has no such label.{suggestion(label[:100], labels)} A new one needs `finetune` or `discover`."
        )
    return found


def per_class(report: dict[str, Any]) -> dict[str, dict[str, float]]:
    rows = {label: row for label, row in report.items() if isinstance(row, dict) and not label.endswith(" avg")}
    return {label: {name: float(value) for name, value in row.items()} for label, row in rows.items()}


def rates(true: int, given: int, right: int) -> dict[str, float]:
    both = {"precision": right / max(given, 1), "recall": right / max(true, 1)}
    return both | {"f1-score": 2 * right / max(true + given, 1), "support": float(true)}


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map labels with the same key to the most frequent of their spellings."""
    commonest = {label_key(label): label for label, _ in reversed(counts.most_common())}
    return {label: commonest[label_key(label)] for label in counts}


def merged_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Return `commonest_spellings`, and say which labels it merges."""
    spelling = commonest_spellings(Counter(labels))
    if rarer := sorted(spelling.keys() - spelling.values()):
        warn("Read as the same label: " + ", ".join(f"{spelling[one]} and {one}" for one in rarer[:5]) + ".")
    return spelling


def with_merged_labels(examples: list[Example]) -> list[Example]:
    spelling = merged_spellings(str(example.label) for example in examples)
    return [replace(example, label=spelling[str(example.label)]) for example in examples]


def sorted_labels(labels: set[str], rows: int) -> list[str]:
    if len(labels) > MAX_LABELS or (len(labels) > 20 and len(labels) > 0.9 * rows):
        raise UserError(
            f"{rows:,} rows have {len(labels):,} different labels, which is too many. "
            "Name another column with data.label=NAME, or set data.task=regression."
        )
    return sorted(labels, key=lambda label: (int(label), "") if label.isdecimal() else (-1, label))
