"""Make a confidence mean the share of such answers that are right, as measured on the dev set."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from .examples import Example, Prediction
from .kinds import get_kind
from .models.spec import Spec
from .predictor import decode, log_odds
from .scores import score
from .windows import Output

DEV_OUTPUTS = 2_000
SLOPE_SPREAD = 0.5  # of its logarithm, before any data


def calibrated(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output]) -> tuple[Spec, list[Prediction]]:
    def predictions() -> list[Prediction]:
        return [decode(example, output, spec) for example, output in zip(dev, outputs, strict=True)]

    spec, kind = spec.model_copy(update={"temperature": 1.0, "platt": (1.0, 0.0)}), get_kind(spec.kind)
    if kind.fit_temperature:
        spec = spec.model_copy(update={"temperature": kind.fit_temperature(spec, dev, outputs)})
    elif (raw := predictions())[0]["confidence"] is not None:
        right = [not error for error in score(spec.kind, dev, raw).errors]
        spec = spec.model_copy(update={"platt": _platt([one["confidence"] for one in raw], right)})
    found = predictions()
    watched = np.sort([watched_output(prediction, spec) for prediction in found])
    sample = watched[np.linspace(0, len(watched) - 1, min(DEV_OUTPUTS, len(watched))).round().astype(int)]
    return spec.model_copy(update={"dev_outputs": sample.tolist()}), found


def watched_output(prediction: Prediction, spec: Spec) -> float:
    """What drift is measured on: the confidence, or the answer itself if it has none."""
    return float(prediction[get_kind(spec.kind).answer_field if prediction["confidence"] is None else "confidence"])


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
