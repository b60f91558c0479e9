"""Calibrate confidences on the dev set, so that about 90% of the predictions with confidence 0.9 are correct."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from .examples import Example, Prediction
from .kinds import get_kind
from .models.spec import Spec
from .predictor import decode, log_odds
from .scores import score
from .windows import Output

MAX_DEV_OUTPUTS = 2_000  # kept in the Spec, as the reference for the drift test
LOG_SLOPE_PRIOR_STD = 0.5


def calibrate(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output]) -> tuple[Spec, list[Prediction]]:
    def predictions() -> list[Prediction]:
        return [decode(example, output, spec) for example, output in zip(dev, outputs, strict=True)]

    spec, kind = spec.model_copy(update={"temperature": 1.0, "platt": (1.0, 0.0)}), get_kind(spec.kind)
    if kind.fit_thresholds:
        spec = spec.model_copy(update={"thresholds": kind.fit_thresholds(spec, dev, outputs)})
    if kind.fit_temperature:
        spec = spec.model_copy(update={"temperature": kind.fit_temperature(spec, dev, outputs)})
    elif (raw := predictions())[0]["confidence"] is not None:
        correct = [not error for error in score(spec.kind, dev, raw).errors]
        spec = spec.model_copy(update={"platt": _fit_platt([one["confidence"] for one in raw], correct)})
    final = predictions()
    if kind.embeds:  # a vector has no one value that could drift
        return spec, final
    watched = np.sort([drift_value(prediction, spec) for prediction in final])
    sample = watched[np.linspace(0, len(watched) - 1, min(MAX_DEV_OUTPUTS, len(watched))).round().astype(int)]
    return spec.model_copy(update={"dev_outputs": sample.tolist()}), final


def drift_value(prediction: Prediction, spec: Spec) -> float:
    """Return the value that the drift test monitors: the confidence, or the predicted value if there is none."""
    return float(prediction[get_kind(spec.kind).answer_field if prediction["confidence"] is None else "confidence"])


def _fit_platt(confidences: list[float], correct: list[bool]) -> tuple[float, float]:
    """Fit Platt scaling. A prior keeps the slope near 1 when errors are few, so that a low confidence stays low."""
    odds, smoothing = log_odds(np.array(confidences)), 1 / (len(correct) + 2)
    smoothed = np.where(correct, 1 - smoothing, smoothing)

    def loss(slope_and_shift: Sequence[float]) -> float:
        slope, shift = slope_and_shift
        fitted, prior = slope * odds + shift, (np.log(slope) / LOG_SLOPE_PRIOR_STD) ** 2 / 2
        return float((np.logaddexp(0, fitted) - smoothed * fitted).sum() + prior)

    slope, shift = minimize(loss, (1, 0), bounds=((1e-3, None), (None, None))).x
    return float(slope), float(shift)
