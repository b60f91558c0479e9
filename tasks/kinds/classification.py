"""Classification: one class for a text, or for a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, rel_entr, softmax
from sklearn import metrics

from ...common.errors import UserError
from ...data.readers.records import Record
from ..examples import Example, Prediction, TaskFile
from ..files.cells import as_label, as_number, read_inputs
from ..files.columns import TOTALS, Columns, Table, folded
from ..models.spec import Spec
from ..windows import Output
from .kind import Kind, Scored
from .labels import known_label, label_spellings, labels_of_config, per_class, sorted_labels, with_merged_labels

TEMPERATURE_BOUNDS = (0.02, 50.0)


def _read_example(row: Record, columns: Columns) -> Example:
    return replace(read_inputs(row, columns), label=as_label(row.fields[columns.label]))


def _check_examples(table: Table, examples: list[Example]) -> list[Example]:
    *others, last = examples
    if folded(last.text) in TOTALS and as_number(last.label) and all(last.label != one.label for one in others):
        raise UserError(f"{table.name}, {last.location}: a row of totals is not an example. Remove it.")
    return with_merged_labels(examples)


def _labels(file: TaskFile) -> list[str]:
    return list(file.classes) or sorted_labels({str(example.label) for example in file.examples}, len(file.examples))


def _match_labels(examples: list[Example], spec: Spec) -> list[Example]:
    spelling = label_spellings({str(example.label) for example in examples}, spec.labels, spec.numbered)
    return [replace(example, label=spelling[str(example.label)]) for example in examples]


def _fit_spec(spec: Spec, examples: list[Example], targets: list[list[int]]) -> dict[str, Any]:
    counts, classes = Counter(chain.from_iterable(targets)), len(spec.labels)
    return {"shares": [(counts[number] + 1) / (counts.total() + classes) for number in range(classes)]}


def _pool(output: Output, spec: Spec) -> NDArray[np.float64]:
    """Average the windows' logits. Weights are the KL divergence from the class priors, so vague windows count less."""
    logits, weights = np.array(output.windows, dtype=np.float64), None
    if len(logits) > 1:
        priors = spec.shares or [1 / len(spec.labels)] * len(spec.labels)
        weights = rel_entr(softmax(logits, axis=1), priors).sum(axis=1).clip(min=1e-9)
    return np.asarray(np.average(logits, axis=0, weights=weights))


def _probabilities(output: Output, spec: Spec) -> NDArray[np.float64]:
    return np.asarray(softmax(_pool(output, spec) / spec.temperature))


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    probabilities = _probabilities(output, spec)
    return {"label": spec.labels[int(probabilities.argmax())], "confidence": float(probabilities.max())}


def _fit_temperature(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output]) -> float:
    logits = np.array([_pool(output, spec) for output in outputs])
    targets = np.array([[example.label == label for label in spec.labels] for example in dev])
    smoothing = 1 / (len(dev) + 2)  # otherwise a dev set without errors would push every confidence to 1
    smoothed = targets * (1 - smoothing) + smoothing / len(spec.labels)

    def loss(log_temperature: float) -> float:
        return float(-(smoothed * log_softmax(logits / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded").x))


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, predicted = [str(example.label) for example in examples], [one["label"] for one in predictions]
    scores = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "f1": metrics.f1_score(truth, predicted, average="macro"),
        "mcc": metrics.matthews_corrcoef(truth, predicted),
    }
    errors = [float(one != other) for one, other in zip(truth, predicted, strict=True)]
    classes = per_class(metrics.classification_report(truth, predicted, output_dict=True))
    return Scored(scores, errors, classes, (truth, predicted), {"correct": errors.count(0)})


KIND = Kind(
    label_columns=("category", "class", "intent", "target", "sentiment", "isduplicate", "quality", "类别"),
    recognises=lambda table: True,
    read_example=_read_example,
    check_examples=_check_examples,
    classes=lambda example: [str(example.label)],
    class_prefix="",
    problem_type="single_label_classification",
    spec_of_config=lambda config: {"labels": labels_of_config(config)},
    labels=_labels,
    match_labels=_match_labels,
    targets=lambda example, encoded, label_ids: [label_ids[str(example.label)]] * len(encoded.windows),
    fit_spec=_fit_spec,
    fields={"label": str},
    decode=_decode,
    probabilities=_probabilities,
    fit_temperature=_fit_temperature,
    score=_score,
    answer_field="label",
    answer_type=str | int,
    correct=lambda example, label, spec: replace(example, label=known_label(str(label).strip(), spec.labels)),
    slices=lambda example, prediction: (f"predicted {prediction['label']}", f"truly {example.label}"),
)
