"""How good predictions are."""

import re
import string
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from seqeval import metrics as entity_metrics
from sklearn import metrics

from ..data.errors import UserError
from ..data.words import CHINESE
from .examples import Example, as_bio, marks_entities
from .predictor import Prediction
from .settings import Kind
from .spec import Spec

CONFIDENCE_BINS = 10


class Scored(NamedTuple):
    scores: dict[str, float]  # the first decides between models
    classes: dict[str, dict[str, float]]  # precision, recall, f1-score and support
    errors: list[float]  # of each example: 0 if it is right

    @property
    def main(self) -> tuple[str, float]:
        return next(iter(self.scores.items()))


def in_the_models_labels(examples: list[Example], spec: Spec) -> list[Example]:
    """A file may spell them in another case, or number them. Those that the model lacks stay, and count as errors."""
    if spec.kind not in ("classification", "tagging"):
        return examples
    given = {str(label) for example in examples for label in example.tags or [example.label] if label is not None}
    known = [as_bio(label) for label in spec.labels] if spec.kind == "tagging" else spec.labels
    spelling = {label.casefold(): label for label in known}
    if not any(label.casefold() in spelling for label in given):
        spelling = {str(number): label for number, label in enumerate(known)}
        if not (spec.numbered and given <= spelling.keys()):
            raise UserError(f"The file has labels such as {sorted(given)[:5]}, and the model {known[:5]}. Rename them.")

    def own(label: object) -> str:
        return str(label) if label in known else spelling.get(str(label).casefold(), str(label))

    if spec.kind == "tagging":
        return [replace(example, tags=tuple(map(own, example.tags or ()))) for example in examples]
    return [replace(example, label=own(example.label)) for example in examples]


def unknown_labels(examples: Sequence[Example], spec: Spec) -> set[str]:
    return {example.label for example in examples if isinstance(example.label, str)} - {*spec.labels}


def score(kind: Kind, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of classes that are never predicted, and of constant predictions
        measure = {"classification": _classes, "regression": _amounts, "tagging": _tags, "qa": _answers}[kind]
        found = measure(examples, predictions)
    scores = {name: float(np.nan_to_num(value)) for name, value in found.scores.items()}
    if kind != "regression":
        bins = confidence_bins([prediction["confidence"] for prediction in predictions], found.errors)
        scores["calibration_error"] = sum(count * abs(sure - right) for sure, right, count in bins) / len(examples)
    return found._replace(scores=scores)


def confidence_bins(confidences: Sequence[float], errors: Sequence[float]) -> list[tuple[float, float, int]]:
    """Mean confidence, accuracy and count, in each tenth of the range that has any."""
    sure, right = np.array(confidences), np.array(errors) == 0
    bins = np.minimum(sure * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    members = (bins == number for number in np.unique(bins))
    return [(float(sure[own].mean()), float(right[own].mean()), int(own.sum())) for own in members]


def _per_class(report: dict[str, Any]) -> dict[str, dict[str, float]]:
    rows = {label: row for label, row in report.items() if isinstance(row, dict) and not label.endswith(" avg")}
    return {label: {name: float(value) for name, value in row.items()} for label, row in rows.items()}


def _classes(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, said = [example.label for example in examples], [prediction["label"] for prediction in predictions]
    scores = {
        "accuracy": metrics.accuracy_score(truth, said),
        "f1": metrics.f1_score(truth, said, average="macro"),
        "mcc": metrics.matthews_corrcoef(truth, said),
    }
    classes = _per_class(metrics.classification_report(truth, said, output_dict=True))
    return Scored(scores, classes, [float(one != other) for one, other in zip(truth, said, strict=True)])


def _amounts(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, said = np.array([one.label for one in examples]), np.array([one["value"] for one in predictions])
    scores = {
        "spearman": stats.spearmanr(truth, said).statistic,
        "pearson": np.corrcoef(truth, said)[0, 1],
        "rmse": metrics.root_mean_squared_error(truth, said),
    }
    return Scored(scores, {}, np.abs(truth - said).tolist())


def _tags(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, said = [list(example.tags or ()) for example in examples], [one["tags"] for one in predictions]
    flat_truth, flat_said = ([tag for tags in side for tag in tags] for side in (truth, said))
    scores = {"accuracy": metrics.accuracy_score(flat_truth, flat_said)}
    if not marks_entities({*flat_truth, *flat_said}):
        classes = _per_class(metrics.classification_report(flat_truth, flat_said, output_dict=True))
        return Scored(scores, classes, [float(one != other) for one, other in zip(truth, said, strict=True)])
    entities = entity_metrics.sequence_labeling.get_entities
    errors = [float(len({*entities(one)} ^ {*entities(other)})) for one, other in zip(truth, said, strict=True)]
    by_entity = {name: getattr(entity_metrics, f"{name}_score")(truth, said) for name in ("f1", "precision", "recall")}
    report = entity_metrics.classification_report(truth, said, output_dict=True) if any(map(entities, truth)) else {}
    return Scored(by_entity | scores, _per_class(report), errors)


def _answers(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    exact, overlaps = [], []
    for example, prediction in zip(examples, predictions, strict=True):
        chinese = bool(re.search(f"[{CHINESE}]", example.text))
        said = _answer_words(prediction["answer"], chinese)
        accepted = [_answer_words(answer.text, chinese) for answer in example.answers or ()] or [[]]
        exact.append(said in accepted)
        overlaps.append(max(_overlap(said, answer) for answer in accepted))
    scores = {"f1": float(np.mean(overlaps)), "exact_match": float(np.mean(exact))}
    return Scored(scores, {}, [0.0 if right else max(1 - f1, 1e-3) for right, f1 in zip(exact, overlaps, strict=True)])


def _answer_words(text: str, asked_in_chinese: bool) -> list[str]:
    """As SQuAD compares them: without case, punctuation or articles. Each Chinese character is a word."""
    wide = asked_in_chinese or re.search(f"[{CHINESE}]", text)
    kept = (c for c in text.lower() if c not in string.punctuation and not (wide and unicodedata.category(c)[0] == "P"))
    return re.findall(rf"[{CHINESE}]|[^\s{CHINESE}]+", re.sub(r"\b(a|an|the)\b", " ", "".join(kept)))


def _overlap(said: list[str], answer: list[str]) -> float:
    shared = (Counter(said) & Counter(answer)).total()
    return 2 * shared / (len(said) + len(answer)) if said or answer else 1.0
