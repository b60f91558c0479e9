"""Write an evaluation report: scores, plots and the worst errors."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from .examples import Example, Prediction
from .files.sheets import write_sheet
from .kinds.kind import Kind, Scored
from .scores import confidence_bins
from .settings import THRESHOLD

REPORT, SCORES = "report", "scores.json"  # the folder in a fine-tuned model, and a file in it
WORST_ERRORS = 100
CLASSES_DRAWN = 80


def write_report(
    folder: Path,
    kind: Kind,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    scored: Scored,
    outside: Sequence[Prediction] = (),
    **facts: Any,
) -> None:
    """`outside` are the predictions for further examples, which are out of scope."""
    folder.mkdir(exist_ok=True)
    (folder / SCORES).write_text(json.dumps({**scored.scores, "rows": len(examples), **facts}, indent=1))
    if scored.classes:
        numbered = enumerate(scored.classes.items(), start=1)
        write_sheet(folder / "classes.csv", [{"number": n, "label": label, **row} for n, (label, row) in numbered])
    # List the most confident errors first, or for a regression the largest.
    wrong = [index for index, error in enumerate(scored.errors) if error]
    wrong.sort(key=lambda index: -(predictions[index]["confidence"] or scored.errors[index]))
    rows = [
        {"place": example.location, **kind.inputs_of(example), "expected": kind.expected(example), **prediction}
        for example, prediction in (
            (examples[index], (scored.details or predictions)[index]) for index in wrong[:WORST_ERRORS]
        )
    ]
    write_sheet(folder / "errors.csv", rows)
    if "calibration_error" in scored.scores:
        draw_confidence(folder / "confidence.png", [one["confidence"] for one in predictions], scored.errors)
        _write_coverage(folder, predictions, scored.errors, outside)
    if scored.confusion:
        _draw_confusion(folder / "confusion.png", *scored.confusion)


def draw_confidence(path: Path, confidences: Sequence[float], errors: Sequence[float]) -> None:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    bins = confidence_bins(confidences, errors)
    axes.plot((0, 1), (0, 1), color="grey", linestyle=":", label="calibrated")
    axes.plot([x for x, _, _ in bins], [y for _, y, _ in bins], marker="o", label="model (with rows per bin)")
    for confidence, accuracy, count in bins:
        axes.annotate(f"{count:,}", (confidence, accuracy), xytext=(4, -12), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(-0.03, 1.06), ylim=(-0.06, 1.03))
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=120)


def _write_coverage(
    folder: Path, inside: Sequence[Prediction], errors: Sequence[float], outside: Sequence[Prediction]
) -> None:
    """Show what each threshold gives, as a table and as a plot."""
    confidences, correct = np.array([one["confidence"] for one in inside]), np.array(errors) == 0
    others, rows = np.array([one["confidence"] for one in outside]), list[dict[str, float]]()
    for threshold in (percent / 100 for percent in range(100)):
        if (answered := confidences >= threshold).any():
            rows.append(
                {
                    "threshold": threshold,
                    "answered": float(answered.mean()),
                    "accuracy": float(correct[answered].mean()),
                }
            )
            rows[-1] |= {"out_of_scope_deferred": float((others < threshold).mean())} if outside else {}
    write_sheet(folder / "coverage.csv", rows)
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    curves = {"accuracy": "accuracy of the answers", "out_of_scope_deferred": "out of scope and deferred"}
    for column in curves.keys() & rows[0].keys():
        axes.plot(
            [row["answered"] for row in rows],
            [row[column] for row in rows],
            label=curves[column],
            color=f"C{list(curves).index(column)}",
        )
        for row in (row for row in rows if row["threshold"] in (0.5, THRESHOLD, 0.95)):
            axes.annotate(
                f"{row['threshold']}",
                (row["answered"], row[column]),
                xytext=(-30, -20),
                textcoords="offset points",
                fontsize=8,
                arrowprops={"arrowstyle": "-"},
            )
    axes.set(xlabel="Coverage: the fraction of the texts in scope that are answered", title="By threshold")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    figure.savefig(folder / "coverage.png", dpi=120)


def _draw_confusion(path: Path, truth: list[str], predicted: list[str]) -> None:
    """Plot the commonest classes. The font lacks Chinese, so such a label shows as its number in classes.csv."""
    commonest = {label for label, _ in Counter(truth + predicted).most_common(CLASSES_DRAWN)}
    labels = sorted({*truth, *predicted})
    numbered = [(number, label) for number, label in enumerate(labels, start=1) if label in commonest]
    names = [label[:30] if max(label) < "\u0500" else f"no. {number}" for number, label in numbered]
    counts = confusion_matrix(truth, predicted, labels=[label for _, label in numbered])
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = 4.5 + 0.13 * len(names)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1), label="Fraction of true class", shrink=0.6)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7, parse_math=False)
    axes.set_yticks(range(len(names)), names, fontsize=7, parse_math=False)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if fractions[row, column] > 0.5 else "black"
        size = 5 if len(names) > 20 else 7
        axes.text(column, row, counts[row, column], ha="center", va="center", fontsize=size, color=colour)
    axes.set(xlabel="Predicted", ylabel="True")
    figure.savefig(path, dpi=120)
