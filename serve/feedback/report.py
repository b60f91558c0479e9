"""How confidence and accuracy compare on reviewed rows, and where the model is confident and wrong."""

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
from .corrections import fitting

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
            if "calibration_error" in scored.scores:
                confidences = [row.prediction["confidence"] for row in own]
                draw_confidence(staging / f"{source}-confidence.png", confidences, scored.errors)
                report[source]["confident_and_wrong"] = slices = _bad_slices(
                    spec, own, examples, scored.errors, threshold
                )
                write_sheet(staging / f"{source}-slices.csv", slices)
        (staging / "report.json").write_text(json.dumps(report, indent=1, ensure_ascii=False), encoding="utf-8")
    return report


def _bad_slices(
    spec: Spec, rows: list[Row], examples: list[Example], errors: list[float], threshold: float
) -> list[dict[str, Any]]:
    """Those in which answers that were not deferred are wrong clearly more often than the threshold allows."""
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
