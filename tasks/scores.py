"""Score predictions, and measure how well their confidence is calibrated."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .examples import Example, Prediction
from .kinds import get_kind
from .kinds.kind import Scored
from .models.spec import Spec
from .scope import is_out_of_scope

CONFIDENCE_BINS = 10


def unknown_labels(examples: Sequence[Example], spec: Spec) -> set[str]:
    given = {label for example in examples for label in example.labels or [example.label] if isinstance(label, str)}
    return given - {*get_kind(spec.kind).class_names(spec.labels)} if spec.labels else set()


def score(
    kind: str, examples: Sequence[Example], predictions: Sequence[Prediction], out_of_scope: str | None = None
) -> Scored:
    with warnings.catch_warnings(action="ignore"):  # about classes that are never predicted, and constant predictions
        scored = get_kind(kind).score(examples, predictions)
    scores = {name: float(np.nan_to_num(value)) for name, value in scored.scores.items()}
    if predictions[0]["confidence"] is not None:
        # A text that is out of scope has no right answer.
        errors = [
            error or is_out_of_scope(one, out_of_scope) for one, error in zip(examples, scored.errors, strict=True)
        ]
        bins = confidence_bins([prediction["confidence"] for prediction in predictions], errors)
        gaps = (count * abs(confidence - accuracy) for confidence, accuracy, count in bins)
        scores["calibration_error"] = sum(gaps) / len(examples)
    return replace(scored, scores=scores)


def confidence_bins(confidences: Sequence[float], errors: Sequence[float]) -> list[tuple[float, float, int]]:
    """Return the mean confidence, the accuracy and the count of each non-empty confidence bin."""
    confidence, correct = np.array(confidences), np.array(errors) == 0
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    masks = (bins == number for number in np.unique(bins))
    return [(float(confidence[mask].mean()), float(correct[mask].mean()), int(mask.sum())) for mask in masks]
