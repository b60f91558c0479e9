"""A right answer, as a caller or a reviewer gives it: a label, a value, an answer's text, or entities."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..data.errors import UserError, suggestion
from ..tasks.examples import OUTSIDE, Example, inside, located, marks_entities
from ..tasks.predictor import Prediction
from ..tasks.settings import Kind
from ..tasks.spec import Spec
from .store import Row

# The same in a prediction, in feedback and in a review sheet.
FIELDS: dict[Kind, str] = {"classification": "label", "regression": "value", "tagging": "entities", "qa": "answer"}


def target_of(prediction: Prediction, kind: Kind) -> Any:
    """None if it is from a model of another kind."""
    return prediction.get(FIELDS[kind])


def labelled(example: Example, target: Any, spec: Spec) -> Example:
    if spec.kind == "classification":
        return replace(example, label=_known(str(target).strip(), spec.labels))
    if spec.kind == "regression":
        if not isinstance(target, int | float) or not math.isfinite(target):
            raise UserError("The value must be a number.")
        return replace(example, label=float(target))
    if spec.kind == "tagging":
        return _with_entities(example, target, spec)
    answer = located(str(target), example.pair or "", None)
    if answer.start is None:
        raise UserError("The answer must be a part of the context, or empty if there is none.")
    return replace(example, answers=(answer,) if answer.text else ())


def fitting(rows: Iterable[Row], spec: Spec) -> Iterator[tuple[Row, Example]]:
    """A row outlives its model, and the task's next one may have other labels or be of another kind."""
    for row in rows:
        if target_of(row.prediction, spec.kind) is not None:
            with suppress(UserError):
                yield row, labelled(Example(row.text, row.pair), row.target, spec)


def _known(label: str, labels: list[str]) -> str:
    found = label if label in labels else next((own for own in labels if own.casefold() == label.casefold()), None)
    if found is None:
        raise UserError(f"The model has no such label.{suggestion(label[:100], labels)} A new one needs a fine-tuning.")
    return found


def _with_entities(example: Example, entities: Any, spec: Spec) -> Example:
    words, prefix = tuple(example.word_spans()), "B-" if marks_entities(spec.labels) else ""
    firsts, lasts = ({word[edge]: index for index, word in enumerate(words)} for edge in (0, 1))
    names = [label[len(prefix) :] for label in spec.labels if label != OUTSIDE]
    tags = [OUTSIDE] * len(words)
    try:
        for entity in entities:
            tag, first, last = prefix + _known(entity["label"], names), firsts[entity["start"]], lasts[entity["end"]]
            tag = tag if tag in spec.labels else inside(tag)  # some schemes have no B-
            if first > last or {*tags[first : last + 1]} != {OUTSIDE}:
                raise KeyError
            tags[first : last + 1] = [tag] + [inside(tag)] * (last - first)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            "Each entity needs a label, and a start and an end at edges of words. None may overlap."
        ) from error
    return replace(example, words=words, tags=tuple(tags))
