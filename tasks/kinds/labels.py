"""Helpers for label names, used by classification and tagging."""

from collections import Counter
from typing import Any

from ...common.errors import UserError, suggestion


def label_spellings(given: set[str], known: list[str], numbered: bool) -> dict[str, str]:
    """Map a file's labels to a model's, ignoring case, or else by their index. Unknown labels map to themselves."""
    spelling = {label.casefold(): label for label in known}
    if not any(label.casefold() in spelling for label in given):
        spelling = {str(number): label for number, label in enumerate(known)}
        if not (numbered and given <= spelling.keys()):
            raise UserError(f"The file has labels such as {sorted(given)[:5]}, and the model {known[:5]}. Rename them.")
    return {label: label if label in known else spelling.get(label.casefold(), label) for label in given}


def labels_of_config(config: Any) -> list[str]:
    return [label for _, label in sorted((config.id2label or {}).items())]


def known_label(label: str, labels: list[str]) -> str:
    found = label if label in labels else next((one for one in labels if one.casefold() == label.casefold()), None)
    if found is None:
        raise UserError(f"The model has no such label.{suggestion(label[:100], labels)} A new one needs a fine-tuning.")
    return found


def per_class(report: dict[str, Any]) -> dict[str, dict[str, float]]:
    rows = {label: row for label, row in report.items() if isinstance(row, dict) and not label.endswith(" avg")}
    return {label: {name: float(value) for name, value in row.items()} for label, row in rows.items()}


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map labels that differ only in case to the most frequent of their spellings."""
    commonest = {label.casefold(): label for label, _ in reversed(counts.most_common())}
    return {label: commonest[label.casefold()] for label in counts}
