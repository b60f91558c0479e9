"""Report on reviewed rows: confidence against accuracy, and the slices where the model is confident but wrong."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

from ...common.files import new_directory
from ...data.chinese import is_chinese
from ...tasks.examples import Example
from ...tasks.files.sheets import write_sheet
from ...tasks.kinds import get_kind
from ...tasks.models.spec import Spec
from ...tasks.report import draw_confidence
from ...tasks.scores import score
from ..store import Row
from .corrections import usable_examples

SLICE_SIGNIFICANCE = 0.01
_LENGTHS = (30, 100, 300, 1_000)


def write_daily_report(
    out: Path, approved: list[Row], rejected: list[Row], spec: Spec, threshold: float
) -> dict[str, Any]:
    """Report each source separately: corrections are mostly errors, so only samples show the true accuracy."""
    report: dict[str, Any] = {}
    with new_directory(out) as staging:
        for source, reviewed in sorted(
            Counter(row.source for row in approved + rejected if row.source != "discovered").items()
        ):
            usable = list(usable_examples((row for row in approved if row.source == source), spec))
            rows, examples = [row for row, _ in usable], [example for _, example in usable]
            report[source] = {"rows": len(rows), "left_out": reviewed - len(rows)}
            if not rows:
                continue
            scored = score(spec.kind, examples, [row.prediction for row in rows], spec.out_of_scope)
            report[source] |= scored.scores
            if "calibration_error" in scored.scores:
                confidences = [row.prediction["confidence"] for row in rows]
                draw_confidence(staging / f"{source}-confidence.png", confidences, scored.errors)
                slices = _bad_slices(spec, rows, examples, scored.errors, threshold)
                report[source]["confident_and_wrong"] = slices
                write_sheet(staging / f"{source}-slices.csv", slices)
        (staging / "report.json").write_text(json.dumps(report, indent=1, ensure_ascii=False), encoding="utf-8")
    return report


def _bad_slices(
    spec: Spec, rows: list[Row], examples: list[Example], errors: list[float], threshold: float
) -> list[dict[str, Any]]:
    """Find the slices in which answers above the threshold are wrong significantly more often than it allows."""
    wrong = defaultdict(list)
    for row, example, error in zip(rows, examples, errors, strict=True):
        for name in chain(_slices(row), get_kind(spec.kind).slices(example, row.prediction)):
            if row.prediction["confidence"] >= threshold:
                wrong[name].append(error > 0)
    found = [
        {"slice": name, "confident": len(flags), "wrong": sum(flags)}
        for name, flags in wrong.items()
        if binomtest(sum(flags), len(flags), 1 - threshold, "greater").pvalue < SLICE_SIGNIFICANCE
    ]
    return sorted(found, key=lambda one: one["wrong"], reverse=True)


def _slices(row: Row) -> Iterator[str]:
    text = row.text + (row.pair or "")
    yield f"version {row.version}"
    yield next((f"under {limit} characters" for limit in _LENGTHS if len(text) < limit), "longer texts")
    yield "with Chinese" if is_chinese(text).any() else "without Chinese"
