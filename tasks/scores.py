"""Score predictions, and their confidence."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .examples import Example, Prediction
from .kinds import get_kind
from .kinds.kind import Scored
from .models.spec import Spec

CONFIDENCE_BINS = 10


def unknown_labels(examples: Sequence[Example], spec: Spec) -> set[str]:
    return {example.label for example in examples if isinstance(example.label, str)} - {*spec.labels}


def score(kind: str, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    with warnings.catch_warnings(action="ignore"):  # about classes that are never predicted, and constant predictions
        found = get_kind(kind).score(examples, predictions)
    scores = {name: float(np.nan_to_num(value)) for name, value in found.scores.items()}
    if predictions[0]["confidence"] is not None:
        bins = confidence_bins([prediction["confidence"] for prediction in predictions], found.errors)
        scores["calibration_error"] = sum(count * abs(sure - right) for sure, right, count in bins) / len(examples)
    return replace(found, scores=scores)


def confidence_bins(confidences: Sequence[float], errors: Sequence[float]) -> list[tuple[float, float, int]]:
    """Mean confidence, accuracy and count, in each tenth of the range that has any."""
    sure, right = np.array(confidences), np.array(errors) == 0
    bins = np.minimum(sure * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    members = (bins == number for number in np.unique(bins))
    return [(float(sure[own].mean()), float(right[own].mean()), int(own.sum())) for own in members]
