"""Calibrate confidences on the dev set, so that about 90% of the predictions with confidence 0.9 are correct."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from .decoding import decode_all, log_odds
from .examples import Example, Prediction
from .kinds import get_kind
from .models.neighbours import NEAREST, Neighbours
from .models.spec import Scope, Spec
from .predictor import Predictor
from .scope import is_out_of_scope, standardised
from .scores import score
from .windows import Output

MAX_DEV_OUTPUTS = 2_000  # kept in the Spec, as the reference for the drift test
LOG_SLOPE_PRIOR_STD = 0.5
MAX_NEIGHBOURS, MAX_NEIGHBOURS_OF_A_CLASS = 10_000, 500
SEPARATIONS = (2.0, 4.0)  # the least and the most, in standard deviations
RIVAL_EXCESS = 0.5  # training has pushed the known classes apart, and an unknown one lies this much nearer
MIN_SPREAD = 0.6  # of the distances; a small or repetitive dev set would make any new wording look out of scope


def remember_scope(predictor: Predictor, training: Sequence[Example]) -> None:
    """Keep the vectors of the first training texts of each class."""
    model, by_class = predictor.model, defaultdict(list)
    for example in training:
        if not is_out_of_scope(example, model.spec.out_of_scope):
            by_class[example.label].append(example)
    names = model.kind.class_names(model.spec.labels)
    most = min(MAX_NEIGHBOURS_OF_A_CLASS, max(NEAREST, MAX_NEIGHBOURS // len(names)))
    rows = [(number, one) for number, name in enumerate(names) for one in list(dict.fromkeys(by_class[name]))[:most]]
    vectors = np.stack([vector for _, vector in predictor.outputs_and_vectors([example for _, example in rows])])
    model.neighbours = Neighbours.of(vectors, np.array([number for number, _ in rows]), len(names))


def calibrate(predictor: Predictor, dev: Sequence[Example], share: float) -> tuple[Spec, list[Prediction]]:
    """Return the fitted Spec and its predictions. `share` is the expected fraction of inputs that are out of scope."""
    model, kind = predictor.model, predictor.model.kind
    spec = model.spec.model_copy(update={"temperature": 1.0, "platt": (1.0, 0.0), "scope": None})
    outputs, runners_up = [], []
    for output, vector in predictor.outputs_and_vectors(dev, with_vectors=model.neighbours is not None):
        outputs.append(output._replace(distance=predictor.distance(output, vector)))
        runners_up.append(predictor.distance(output, vector, rank=1))
    if kind.fit_thresholds:
        spec = spec.model_copy(update={"thresholds": kind.fit_thresholds(spec, dev, outputs)})
    if kind.fit_temperature:
        spec = spec.model_copy(update={"temperature": kind.fit_temperature(spec, dev, outputs)})
    if model.neighbours or not kind.fit_temperature:
        rows = zip(dev, outputs, runners_up, strict=True)
        in_scope = [row for row in rows if not is_out_of_scope(row[0], spec.out_of_scope)]
        examples, their_outputs, rivals = zip(*in_scope, strict=True)
        scope = _fit_scope(model.neighbours, their_outputs, rivals, share) if model.neighbours else None
        spec = _with_platt(spec, examples, their_outputs, scope)
    final = decode_all(dev, outputs, spec)
    if kind.embeds:  # a vector has no one value that could drift
        return spec, final
    watched = np.sort([drift_value(prediction, spec) for prediction in final])
    sample = watched[np.linspace(0, len(watched) - 1, min(MAX_DEV_OUTPUTS, len(watched))).round().astype(int)]
    return spec.model_copy(update={"dev_outputs": sample.tolist()}), final


def drift_value(prediction: Prediction, spec: Spec) -> float:
    """Return the value that the drift test monitors: the confidence, or the predicted value if there is none."""
    return float(prediction[get_kind(spec.kind).answer_field if prediction["confidence"] is None else "confidence"])


def _fit_scope(
    neighbours: Neighbours, outputs: Sequence[Output], rivals: Sequence[float | None], share: float
) -> Scope:
    """A text lies about as far from its second likeliest class as one of an unknown class lies from its first."""
    own = [output.distance for output in outputs]
    near, far = ([one for one in distances if one is not None] or [0.0] for distances in (own, rivals))
    mean, spread = float(np.mean(near)), max(MIN_SPREAD, float(np.std(near)))
    separation = float(np.clip((np.median(far) - mean) / spread - RIVAL_EXCESS, *SEPARATIONS))
    return Scope(fingerprint=neighbours.fingerprint(), share=share, mean=mean, spread=spread, separation=separation)


def _with_platt(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output], scope: Scope | None) -> Spec:
    raw = decode_all(dev, outputs, spec.model_copy(update={"out_of_scope": None}))
    if raw[0]["confidence"] is None:
        return spec
    correct = [not error for error in score(spec.kind, dev, raw).errors]
    distances = [standardised(output.distance, scope) if scope else 0.0 for output in outputs]
    slope, shift, weight = _fit_platt([one["confidence"] for one in raw], correct, distances)
    return spec.model_copy(
        update={"platt": (slope, shift), "scope": scope and scope.model_copy(update={"weight": weight})}
    )


def _fit_platt(confidences: list[float], correct: list[bool], distances: list[float]) -> tuple[float, float, float]:
    """Fit Platt scaling, with a further weight for the standardised distance, which may only lower the confidence.

    A prior keeps the slope near 1 when errors are few, so that a low confidence stays low.
    """
    odds, smoothing = log_odds(np.array(confidences)), 1 / (len(correct) + 2)
    smoothed = np.where(correct, 1 - smoothing, smoothing)

    def loss(parameters: Sequence[float]) -> float:
        slope, shift, weight = parameters
        fitted = slope * odds + shift + weight * np.array(distances)
        prior = (np.log(slope) / LOG_SLOPE_PRIOR_STD) ** 2 / 2 + weight**2 / 2
        return float((np.logaddexp(0, fitted) - smoothed * fitted).sum() + prior)

    slope, shift, weight = minimize(loss, (1, 0, 0), bounds=((1e-3, None), (None, None), (None, 0))).x
    return float(slope), float(shift), float(weight)
