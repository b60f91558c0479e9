"""Multi-label classification: any number of classes for a text, or for a pair of texts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from torch import Tensor
from torch.nn import functional as F

from ...common.errors import UserError
from ...data.readers.records import Record
from ..examples import Example, Prediction, TaskFile
from ..files.cells import as_label, as_number, is_empty, read_inputs
from ..files.columns import Columns, Table, folded
from ..files.lists import parse_list
from ..models.spec import Spec
from ..windows import Encoded, Output
from . import get_kind
from .kind import Kind, Scored
from .labels import (
    known_label,
    label_key,
    label_spellings,
    labels_of_config,
    merged_spellings,
    per_class,
    sorted_labels,
)

PROBLEM_TYPE = "multi_label_classification"
OWN_THRESHOLD_ROWS = 20  # a label with fewer dev rows shares the common threshold, as its own would fit noise
_THRESHOLDS = np.array(sorted(np.arange(2, 39) / 40, key=lambda threshold: abs(threshold - 0.5)))  # a tie goes to 0.5
_SEPARATOR = re.compile(r"[;|，、；\n]|(?<!\d),|,(?!\d{3}(?!\d))")  # but not the comma of $1,000
_ONLY_NUMBERS = re.compile(r"\d+(,\d+| \d\d?)+")
_TWO_NUMBERS = re.compile(r"(0|[1-9]\d{0,2}),(0|[1-9]\d{0,2})")


def _parts(cell: Any) -> list[str]:
    if not isinstance(cell, list):
        text = "" if is_empty(cell) else str(cell).strip()
        text = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text
        cell = re.split("[, ]", text) if _ONLY_NUMBERS.fullmatch(text) else _SEPARATOR.split(text)
    return [as_label(part) for part in cell if not is_empty(part)]


def _recognises(table: Table) -> bool:
    labels = table.labels()
    if any(isinstance(label, list) for label in labels):
        return True
    cells = {cell: {*map(label_key, _parts(cell))} for cell in {str(label).strip() for label in labels}}
    compound = [cell for cell, parts in cells.items() if len(parts) > 1]
    if not compound or folded(table.label) in get_kind("regression").fallback_columns:
        return False
    if all(as_number(cell) is not None for cell in compound):
        widths = {len(part) if part.isdecimal() else 0 for parts in cells.values() for part in parts}
        are_codes = len(widths) == 1 and widths != {0}  # such as 1001 and 1002
        if not (are_codes or all(cell.isdecimal() or _TWO_NUMBERS.fullmatch(cell) for cell in cells)):
            return False
        raise _ambiguous(table, compound, "one number with a decimal comma", "regression")
    cells_with = Counter(chain.from_iterable(cells.values()))
    recurring = [[cells_with[part] > 1 for part in cells[cell]] for cell in compound]
    if not any(map(any, recurring)):
        return False
    # A class such as "Yes, definitely" has a space after its comma, and one such as "billing|refund" is never alone.
    alone = {part for parts in cells.values() if len(parts) == 1 for part in parts}
    is_prose = any(re.search(r"[,;] |，", cell) and cell[0] not in "[{" for cell in compound)
    is_doubtful = is_prose or not any(cells[cell] & alone for cell in compound)
    if (is_doubtful and 2 * sum(map(all, recurring)) < len(compound)) or len({*map(len, cells.values())}) == 1:
        raise _ambiguous(table, compound, "the name of one class", "classification")
    return True


def _ambiguous(table: Table, cells: list[str], reading: str, kind: str) -> UserError:
    row = next(row for row in table.rows if str(row.fields.get(table.label)).strip() in cells)
    return UserError(
        f"{table.name}, {row.location}: {str(row.fields[table.label])[:60]!r} may be several labels, or {reading}. "
        f"Say which, with data.task=multilabel or data.task={kind}."
    )


def _read_example(row: Record, columns: Columns) -> Example:
    example = replace(read_inputs(row, columns), labels=tuple(_parts(row.fields[columns.label])))
    if not example.labels and not (example.text + (example.pair or "")).strip(" `"):  # such as a Markdown fence
        raise ValueError("it has neither a text nor a label")
    return example


def _check_examples(table: Table, examples: list[Example]) -> list[Example]:
    given = [example.labels or () for example in examples]
    if (
        len({*map(len, given)}) == 1 and {*chain(*given)} in ({"0", "1"}, {"False", "True"}) and len(given[0]) > 1
    ):  # multi-hot vectors
        given = [tuple(str(index) for index, flag in enumerate(flags) if flag in ("1", "True")) for flags in given]
    if not any(given):
        raise UserError(f"In {table.name}, the column {table.label} is empty. Name another with data.label=NAME.")
    spelling = merged_spellings(chain(*given))
    return [
        _with_labels(one, [spelling[label] for label in labels]) for one, labels in zip(examples, given, strict=True)
    ]


def _with_labels(example: Example, labels: Sequence[str]) -> Example:
    return replace(example, labels=tuple(sorted({*labels})))


def _labels(file: TaskFile) -> list[str]:
    given = [label for example in file.examples for label in example.labels or ()]
    return list(file.classes) or sorted_labels({*given}, len(given))


def _match_labels(examples: list[Example], spec: Spec) -> list[Example]:
    spelling = label_spellings({label for one in examples for label in one.labels or ()}, spec.labels, spec.numbered)
    return [_with_labels(example, [spelling[label] for label in example.labels or ()]) for example in examples]


def _targets(example: Example, encoded: Encoded, label_ids: dict[str, int]) -> list[list[int]]:
    return [[label_ids[label] for label in example.labels or ()]] * len(encoded.windows)


def _fit_spec(spec: Spec, examples: list[Example], targets: list[list[list[int]]]) -> dict[str, Any]:
    windows = list(chain.from_iterable(targets))
    counts = Counter(chain.from_iterable(windows))
    return {"shares": [(counts[number] + 1) / (len(windows) + 2) for number in range(len(spec.labels))]}


def _loss(logits: Tensor, targets: list[list[int]]) -> Tensor:
    wanted = logits.new_zeros(logits.shape)
    wanted[[row for row, ids in enumerate(targets) for _ in ids], list(chain.from_iterable(targets))] = 1
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / len(logits)


def _probabilities(output: Output, spec: Spec) -> NDArray[np.float64]:
    """A long text has a label if any of its windows has."""
    return np.asarray(expit(np.array(output.windows, dtype=np.float64).max(axis=0)))


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    probabilities = _probabilities(output, spec)
    chosen = probabilities >= np.array(spec.thresholds or 0.5)
    labels = [spec.labels[index] for index in np.argsort(-probabilities, kind="stable") if chosen[index]]
    return {"labels": labels, "confidence": float(np.where(chosen, probabilities, 1 - probabilities).prod())}


def _fit_thresholds(spec: Spec, dev: Sequence[Example], outputs: Sequence[Output]) -> list[float]:
    """Maximise micro F1 with one common threshold, and then with an own one for each frequent label."""
    probabilities = np.array([_probabilities(output, spec) for output in outputs])
    truth = MultiLabelBinarizer(classes=spec.labels).fit_transform(
        [{*(one.labels or ())} & {*spec.labels} for one in dev]
    )
    chosen = np.array([(probabilities >= threshold).sum(axis=0) for threshold in _THRESHOLDS])  # [threshold, label]
    right = np.array([((probabilities >= threshold) * truth).sum(axis=0) for threshold in _THRESHOLDS])
    labels, support = np.arange(len(spec.labels)), truth.sum(axis=0)
    best = np.full(len(labels), (right.sum(axis=1) / (chosen.sum(axis=1) + support.sum() + 1e-9)).argmax())
    for label in labels[support >= OWN_THRESHOLD_ROWS]:
        all_right, all_chosen = (n[:, label] + n[best, labels].sum() - n[best[label], label] for n in (right, chosen))
        best[label] = (all_right / (all_chosen + support.sum())).argmax()
    return list(_THRESHOLDS[best].tolist())


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, predicted = [{*(one.labels or ())} for one in examples], [{*one["labels"]} for one in predictions]
    names, errors = sorted({*chain(*truth, *predicted)}), [len(a ^ b) for a, b in zip(truth, predicted, strict=True)]
    # Two spare columns keep scikit-learn from taking one label for a binary task.
    binarizer = MultiLabelBinarizer(classes=[*names, 0, 1]).fit([])
    matrices, used = (binarizer.transform(truth), binarizer.transform(predicted)), list(range(max(1, len(names))))
    scores = {f"{kind}_f1": metrics.f1_score(*matrices, labels=used, average=kind) for kind in ("micro", "macro")}
    report = (
        metrics.classification_report(*matrices, labels=used, target_names=names, output_dict=True) if names else {}
    )
    return Scored(scores | {"exact_match": errors.count(0) / len(errors)}, list(map(float, errors)), per_class(report))


def _correct(example: Example, labels: Any, spec: Spec) -> Example:
    return _with_labels(example, [known_label(str(label).strip(), spec.labels) for label in labels])


KIND = Kind(
    recognises=_recognises,
    allows_no_label=True,
    read_example=_read_example,
    check_examples=_check_examples,
    classes=lambda example: example.labels or (),
    problem_type=PROBLEM_TYPE,
    spec_of_config=lambda config: {"labels": labels_of_config(config)} if config.problem_type == PROBLEM_TYPE else None,
    labels=_labels,
    match_labels=_match_labels,
    targets=_targets,
    fit_spec=_fit_spec,
    # Most labels are rare. From zero, the first steps would bend the whole encoder towards saying no.
    initial_bias=lambda spec: list(logit(spec.shares)),
    collate=lambda targets, width: targets,
    loss=_loss,
    fields={"labels": list[str]},
    decode=_decode,
    probabilities=_probabilities,
    fit_thresholds=_fit_thresholds,
    score=_score,
    expected=lambda example: list(example.labels or ()),
    answer_field="labels",
    answer_type=list[str | int],
    correct=_correct,
    parse_cell=lambda cell: _parts(listed if isinstance(listed := parse_list(cell), list) else cell),
    slices=lambda example, prediction: [f"truly {label}" for label in example.labels or ()],
)
