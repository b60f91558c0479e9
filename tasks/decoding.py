"""Turn a model's outputs into predictions with calibrated confidences."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from .examples import Example, Prediction, State
from .kinds import get_kind
from .models.spec import Spec
from .scope import in_scope_probability, standardised
from .windows import Output


def decode_all(examples: Sequence[Example], outputs: Iterable[Output], spec: Spec, top: int = 0) -> list[Prediction]:
    """Each turn of a file's dialogue starts from the state that the model has reached, and not from the true one."""
    predictions, states = [], dict[str, State]()
    for example, output in zip(examples, outputs, strict=True):
        turn = example.turn
        if turn and turn.dialogue in states:
            example = replace(example, turn=turn._replace(before=states[turn.dialogue]))
        predictions.append(_decode(example, output, spec, top))
        if turn and turn.dialogue:
            states[turn.dialogue] = predictions[-1]["state"]
    return predictions


def _decode(example: Example, output: Output, spec: Spec, top: int) -> Prediction:
    kind, (slope, shift) = get_kind(spec.kind), spec.platt
    prediction = kind.decode(example, output, spec)
    if top:
        likeliest = sorted(class_probabilities(output, spec).items(), key=lambda pair: -pair[1])[:top]
        prediction["top"] = [{"label": label, "probability": probability} for label, probability in likeliest]
    if spec.scope:
        shift += spec.scope.weight * standardised(output.distance, spec.scope)
    if (slope, shift) != (1, 0):
        prediction["confidence"] = float(expit(slope * log_odds(prediction["confidence"]) + shift))
    if spec.scope or spec.out_of_scope:
        prediction["in_scope"] = _in_scope(prediction, output, spec)
        prediction["confidence"] *= prediction["in_scope"]
    return prediction


def _in_scope(prediction: Prediction, output: Output, spec: Spec) -> float:
    by_distance = in_scope_probability(output.distance, spec.scope) if spec.scope else 1.0
    if spec.out_of_scope is None:
        return by_distance
    by_class = 1 - float(class_probabilities(output, spec)[spec.out_of_scope])
    return 0.0 if prediction["label"] == spec.out_of_scope else by_distance * by_class


def class_probabilities(output: Output, spec: Spec) -> dict[str, float]:
    kind = get_kind(spec.kind)
    assert kind.probabilities
    return dict(zip(kind.class_names(spec.labels), kind.probabilities(output, spec).tolist(), strict=True))


def log_odds(confidence: Any) -> Any:
    return logit(np.clip(confidence, 1e-9, 1 - 1e-9))
