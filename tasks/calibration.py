"""Make a confidence mean the share of such answers that are right, as measured on the dev set."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from .examples import Example
from .predictor import Output, Prediction, decode, log_odds
from .scores import score
from .spec import Spec

DEV_OUTPUTS = 2_000
TEMPERATURES = (0.02, 50.0)
SLOPE_SPREAD = 0.5  # of its logarithm, before any data


def calibrated(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output]) -> tuple[Spec, list[Prediction]]:
    def predictions() -> list[Prediction]:
        return [decode(example, output, spec) for example, output in zip(dev, outputs, strict=True)]

    spec = spec.model_copy(update={"temperature": 1.0, "platt": (1.0, 0.0)})
    if spec.kind == "classification":
        spec = spec.model_copy(update={"temperature": _temperature(spec, dev, outputs)})
    elif spec.kind != "regression":
        raw = predictions()
        right = [not error for error in score(spec.kind, dev, raw).errors]
        spec = spec.model_copy(update={"platt": _platt([one["confidence"] for one in raw], right)})
    found = predictions()
    watched = np.sort([watched_output(prediction) for prediction in found])
    sample = watched[np.linspace(0, len(watched) - 1, min(DEV_OUTPUTS, len(watched))).round().astype(int)]
    return spec.model_copy(update={"dev_outputs": sample.tolist()}), found


def watched_output(prediction: Prediction) -> float:
    return float(prediction["value" if "value" in prediction else "confidence"])


def _temperature(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output]) -> float:
    logits = np.array([output.pooled(spec) for output in outputs])
    targets = np.array([[example.label == label for label in spec.labels] for example in dev])
    doubt = 1 / (len(dev) + 2)  # a dev set without an error would else ask for certainty
    smoothed = targets * (1 - doubt) + doubt / len(spec.labels)

    def loss(log_temperature: float) -> float:
        return float(-(smoothed * log_softmax(logits / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x))


def _platt(confidences: list[float], right: list[bool]) -> tuple[float, float]:
    """Few errors say little about the slope, which then stays near 1: a doubtful answer must remain doubtful."""
    odds, doubt = log_odds(np.array(confidences)), 1 / (len(right) + 2)
    smoothed = np.where(right, 1 - doubt, doubt)

    def loss(slope_and_shift: Sequence[float]) -> float:
        slope, shift = slope_and_shift
        fitted = slope * odds + shift
        return float((np.logaddexp(0, fitted) - smoothed * fitted).sum() + (np.log(slope) / SLOPE_SPREAD) ** 2 / 2)

    slope, shift = minimize(loss, (1, 0), bounds=((1e-3, None), (None, None))).x
    return float(slope), float(shift)
