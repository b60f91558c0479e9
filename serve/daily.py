"""How confidence and accuracy compare on reviewed rows, and where the model is confident and wrong."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

from ..data.files import new_directory
from ..data.words import is_chinese
from ..tasks.examples import Example
from ..tasks.report import draw_confidence
from ..tasks.scores import score
from ..tasks.sheets import write_sheet
from ..tasks.spec import Spec
from .corrections import fitting
from .store import Row

SLICE_SIGNIFICANCE = 0.01
_LENGTHS = (30, 100, 300, 1_000)


def write_daily_report(
    out: Path, approved: list[Row], rejected: list[Row], spec: Spec, threshold: float
) -> dict[str, Any]:
    """Sources stay apart: corrections are mostly of wrong answers, so only samples show the true accuracy."""
    report: dict[str, Any] = {}
    with new_directory(out) as staging:
        for source, reviewed in sorted(Counter(row.source for row in approved + rejected).items()):
            usable = list(fitting((row for row in approved if row.source == source), spec))
            own, examples = [row for row, _ in usable], [example for _, example in usable]
            report[source] = {"rows": len(own), "left_out": reviewed - len(own)}
            if not own:
                continue
            scored = score(spec.kind, examples, [row.prediction for row in own])
            report[source] |= scored.scores
            if spec.kind != "regression":
                confidences = [row.prediction["confidence"] for row in own]
                draw_confidence(staging / f"{source}-confidence.png", confidences, scored.errors)
                report[source]["confident_and_wrong"] = slices = _bad_slices(own, examples, scored.errors, threshold)
                write_sheet(staging / f"{source}-slices.csv", slices)
        (staging / "report.json").write_text(json.dumps(report, indent=1, ensure_ascii=False), encoding="utf-8")
    return report


def _bad_slices(
    rows: list[Row], examples: list[Example], errors: list[float], threshold: float
) -> list[dict[str, Any]]:
    """Those in which answers that were not deferred are wrong clearly more often than the threshold allows."""
    wrong = defaultdict(list)
    for row, example, error in zip(rows, examples, errors, strict=True):
        for name in _slices(row, example) if row.prediction["confidence"] >= threshold else ():
            wrong[name].append(error > 0)
    found = [
        {"slice": name, "confident": len(flags), "wrong": sum(flags)}
        for name, flags in wrong.items()
        if binomtest(sum(flags), len(flags), 1 - threshold, "greater").pvalue < SLICE_SIGNIFICANCE
    ]
    return sorted(found, key=lambda one: one["wrong"], reverse=True)


def _slices(row: Row, example: Example) -> Iterator[str]:
    text = row.text + (row.pair or "")
    yield f"version {row.version}"
    yield next((f"under {limit} characters" for limit in _LENGTHS if len(text) < limit), "longer texts")
    yield "with Chinese" if is_chinese(text).any() else "without Chinese"
    if "label" in row.prediction:
        yield from (f"predicted {row.prediction['label']}", f"truly {example.label}")
    yield from {f"with {tag[2:]}" for tag in example.tags or () if tag.startswith("B-")}
