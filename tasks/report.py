"""Scores, pictures and the worst errors of a model on a file."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from .examples import Example, Prediction
from .files.sheets import write_sheet
from .kinds.kind import Kind, Scored
from .scores import confidence_bins

SCORES = "scores.json"
WORST_ERRORS = 100
CLASSES_DRAWN = 80


def write_report(
    folder: Path,
    kind: Kind,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    scored: Scored,
    **facts: Any,
) -> None:
    folder.mkdir(exist_ok=True)
    (folder / SCORES).write_text(json.dumps({**scored.scores, "rows": len(examples), **facts}, indent=1))
    classes = enumerate(scored.classes.items(), start=1)
    if scored.classes:
        write_sheet(
            folder / "classes.csv", [{"number": number, "label": label, **row} for number, (label, row) in classes]
        )
    # The surest of the wrong answers first, or the farthest off.
    wrong = [index for index, error in enumerate(scored.errors) if error]
    wrong.sort(key=lambda index: -(predictions[index]["confidence"] or scored.errors[index]))
    worst = [(examples[index], predictions[index]) for index in wrong[:WORST_ERRORS]]
    rows = [
        {"place": one.location, **kind.inputs_of(one), "expected": kind.expected(one), **said} for one, said in worst
    ]
    write_sheet(folder / "errors.csv", rows)
    if "calibration_error" in scored.scores:
        draw_confidence(folder / "confidence.png", [one["confidence"] for one in predictions], scored.errors)
    if scored.confusion:
        _draw_confusion(folder / "confusion.png", *scored.confusion)


def draw_confidence(path: Path, confidences: Sequence[float], errors: Sequence[float]) -> None:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    bins = confidence_bins(confidences, errors)
    axes.plot((0, 1), (0, 1), color="grey", linestyle=":", label="calibrated")
    axes.plot([sure for sure, _, _ in bins], [right for _, right, _ in bins], marker="o", label="model, with its rows")
    for sure, right, count in bins:
        axes.annotate(f"{count:,}", (sure, right), xytext=(4, -12), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(-0.03, 1.06), ylim=(-0.06, 1.03))
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=120)


def _draw_confusion(path: Path, truth: list[str], said: list[str]) -> None:
    """Of the commonest classes. The font has no Chinese, so such a label shows as its number in classes.csv."""
    commonest = {label for label, _ in Counter(truth + said).most_common(CLASSES_DRAWN)}
    numbered = [(number, label) for number, label in enumerate(sorted({*truth, *said}), start=1) if label in commonest]
    names = [label[:30] if max(label) < "\u0500" else f"no. {number}" for number, label in numbered]
    counts = confusion_matrix(truth, said, labels=[label for _, label in numbered])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = 4.5 + 0.13 * len(names)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="Share of the true class", shrink=0.6)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7, parse_math=False)
    axes.set_yticks(range(len(names)), names, fontsize=7, parse_math=False)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        size = 5 if len(names) > 20 else 7
        axes.text(column, row, counts[row, column], ha="center", va="center", fontsize=size, color=colour)
    axes.set(xlabel="Predicted", ylabel="True")
    figure.savefig(path, dpi=120)
