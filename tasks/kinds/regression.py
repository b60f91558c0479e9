"""Regression: a number for a text, or for a pair of texts."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics
from torch.nn import functional as F

from ...common.errors import UserError
from ...data.readers.records import Record
from ..examples import Example, Prediction
from ..files.cells import as_number, read_inputs
from ..files.columns import Columns, Table, folded
from ..models.spec import Spec
from ..windows import Output
from .kind import Kind, Scale, Scored

_FEW_VALUES = 30
_CLASS_COLUMNS = ("category", "class", "intent", "code", "section", "topic", "类别")
_COLUMNS = ("score", "rating", "stars", "similarity")
_CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def _recognises(table: Table) -> bool:
    labels = table.labels()
    numbers = [number for label in labels if (number := as_number(label)) is not None]
    if not all(map(float.is_integer, numbers)) and 2 * len(numbers) > len(labels):
        if folded(table.label) not in _COLUMNS and _look_like_codes(table, labels):
            raise UserError(
                f"In {table.name}, labels such as {', '.join(sorted({*map(str, labels)})[:4])} may be classes or "
                "regression targets. Say which, with data.task=classification or data.task=regression."
            )
        return True
    if len(numbers) == len(labels) and folded(table.label) in _COLUMNS and len(set(numbers)) > 2:
        raise UserError(
            f"In {table.name}, the whole numbers in {table.label} may be classes or regression targets. "
            "Say which, with data.task=classification or data.task=regression."
        )
    return False


def _look_like_codes(table: Table, labels: list[Any]) -> bool:
    """Classes are often numbered like chapters: 1.1, 1.2, ..., 1.10, 2.1."""
    written = {str(label).strip() for label in labels}
    values = [number for label in written if (number := as_number(label)) is not None and not number.is_integer()]
    are_few = len(written) <= min(_FEW_VALUES, len(labels) / 2) and min(values) > 1
    on_a_scale = all((4 * value).is_integer() for value in values)  # in halves or quarters
    has_subsections = any(re.fullmatch(r"\d+(\.\d+){2,}", label) for label in written)
    is_named_so = folded(table.label) in _CLASS_COLUMNS
    return is_named_so or has_subsections or len(set(values)) < len(values) or (are_few and not on_a_scale)


def _read_example(row: Record, columns: Columns) -> Example:
    if (number := as_number(row.fields[columns.label])) is None:
        raise ValueError(f"{str(row.fields[columns.label])[:40]!r} is not a number")
    return replace(read_inputs(row, columns), label=number)


def _check_commas(table: Table, examples: list[Example]) -> list[Example]:
    """4,750 is ambiguous, unless another value such as 0,500 or 3,5 shows that the commas are decimal."""
    with_comma = {row.location: value for row in table.rows if "," in (value := str(row.fields[table.label]).strip())}
    if with_comma and all(map(_THOUSANDS.fullmatch, with_comma.values())):
        location, value = next(iter(with_comma.items()))
        problem = f"{value} may have a decimal comma or a thousands separator"
        raise UserError(f"{table.name}, {location}: {problem}. Use a decimal point, and no separator.")
    return examples


def _target_scale(examples: list[Example]) -> Scale:
    """Standardise the targets: a head learns those much faster than raw values such as prices or years."""
    values = [float(example.label or 0) for example in examples]
    return Scale(statistics.fmean(values), statistics.pstdev(values) or 1.0)


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    return {"value": float(np.mean(output.windows, dtype=np.float64)), "confidence": None}


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, predicted = np.array([one.label for one in examples]), np.array([one["value"] for one in predictions])
    scores = {
        "spearman": stats.spearmanr(truth, predicted).statistic,
        "pearson": np.corrcoef(truth, predicted)[0, 1],
        "rmse": metrics.root_mean_squared_error(truth, predicted),
    }
    return Scored(scores, np.abs(truth - predicted).tolist())


def _correct(example: Example, value: Any, spec: Spec) -> Example:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UserError("The value must be a number.")
    return replace(example, label=float(value))


def _spec_of_config(config: Any) -> dict[str, Any] | None:
    if config.num_labels != 1:
        return None
    is_cross_encoder = any(hasattr(config, key) for key in _CROSS_ENCODER_KEYS)
    return {"pairs": True} if is_cross_encoder else {}


KIND = Kind(
    fallback_columns=_COLUMNS,
    recognises=_recognises,
    read_example=_read_example,
    check_examples=_check_commas,
    problem_type="regression",
    outputs=("value",),
    spec_of_config=_spec_of_config,
    targets=lambda example, encoded, numbers: [example.label] * len(encoded.windows),
    target_scale=_target_scale,
    loss=lambda logits, targets: F.mse_loss(logits[:, 0], targets),
    fields={"value": float},
    decode=_decode,
    score=_score,
    answer_field="value",
    answer_type=float,
    correct=_correct,
    parse_cell=lambda cell: float(cell.replace(",", ".")),
)
