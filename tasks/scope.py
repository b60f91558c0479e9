"""Tell whether a text is out of scope, and whether a prediction is deferred to a person."""

from collections.abc import Sequence
from typing import Literal

from scipy.special import expit, logit

from ..common.errors import UserError, suggestion
from .examples import Example, Prediction
from .kinds.kind import Kind
from .kinds.labels import label_key
from .models.spec import Scope


def standardised(distance: float | None, scope: Scope) -> float:
    return 0.0 if distance is None else (distance - scope.mean) / scope.spread


def in_scope_probability(distance: float | None, scope: Scope) -> float:
    """Apply Bayes' rule to two normal distributions of the distance."""
    log_ratio = scope.separation * (scope.separation / 2 - standardised(distance, scope))
    return float(expit(logit(1 - scope.share) + log_ratio))


def reason_to_defer(prediction: Prediction, threshold: float) -> Literal["out_of_scope", "uncertain"] | None:
    """A text is out of scope if that doubt alone would defer it, as the confidence is never above `in_scope`."""
    if (confidence := prediction["confidence"]) is None or confidence >= threshold:
        return None
    return "out_of_scope" if prediction.get("in_scope", 1.0) < threshold else "uncertain"


def is_out_of_scope(example: Example, label: str | None) -> bool:
    return label is not None and isinstance(example.label, str) and label_key(example.label) == label_key(label)


def require_out_of_scope_rows(examples: Sequence[Example], label: str, kind: Kind) -> str:
    """Return the label as the examples spell it."""
    if kind.class_prefix is None:
        raise UserError("data.out_of_scope is for the tasks classification and intent_slots. Leave it out.")
    if found := next((example for example in examples if is_out_of_scope(example, label)), None):
        return str(found.label)
    hint = suggestion(label, {str(example.label) for example in examples})
    raise UserError(f"No row has the label of data.out_of_scope={label[:80]}.{hint or ' Name one of the file.'}")


def split_by_scope(
    examples: Sequence[Example], predictions: Sequence[Prediction], label: str | None
) -> tuple[list[Example], list[Prediction], list[Prediction]]:
    """Return the examples in scope, their predictions, and the predictions for the others."""
    inside, predicted, outside = [], list[Prediction](), list[Prediction]()
    for example, prediction in zip(examples, predictions, strict=True):
        is_outside = is_out_of_scope(example, label)
        inside += [] if is_outside else [example]
        (outside if is_outside else predicted).append(prediction)
    return inside, predicted, outside


def scope_rates(inside: Sequence[Prediction], outside: Sequence[Prediction], threshold: float) -> dict[str, float]:
    def deferred(predictions: Sequence[Prediction]) -> float:
        return sum(bool(reason_to_defer(one, threshold)) for one in predictions) / len(predictions)

    rates = {"out_of_scope_deferred": deferred(outside)} if outside else {}
    return rates | ({"in_scope_answered": 1 - deferred(inside)} if inside else {})
