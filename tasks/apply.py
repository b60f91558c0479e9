"""Apply a fine-tuned model to a file: predict its rows, or evaluate on them."""

import json
from pathlib import Path
from typing import Any

from ..common.console import listed, warn
from ..common.errors import UserError
from ..common.files import new_directory, new_file, require_empty, require_new_file
from ..data.readers.remote import without_secrets
from .examples import Example, Prediction, TaskFile
from .files.cells import is_placeholder
from .files.columns import Expected
from .files.loading import read_task
from .files.sheets import write_sheet
from .predictor import Predictor
from .report import write_report
from .scope import is_out_of_scope, require_out_of_scope_rows, scope_rates, split_by_scope
from .scores import score, unknown_labels
from .settings import FileSettings

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def read_for_model(predictor: Predictor, name: str, settings: FileSettings, labelled: bool, split: str) -> TaskFile:
    """Read a task file as the model's kind of task, with its labels spelt as the model spells them."""
    spec = predictor.model.spec
    has_such_labels = settings.missing == "refuse" and any(map(is_placeholder, spec.labels))
    settings = settings.model_copy(update={"task": spec.kind} | ({"missing": "keep"} if has_such_labels else {}))
    expected = Expected(spec.columns, spec.pairs, bool(spec.pairs) or (spec.pairs is None and not spec.labels))
    expected = expected._replace(reads_times=not labelled and bool(spec.slot_schema and spec.slot_schema.has_times))
    file = read_task(name, settings, labelled, split, expected)
    name = without_secrets(name)
    try:
        predictor.checked(file.examples[0])
    except UserError as error:
        raise UserError(f"{error} Name the columns of {name} with data.text=NAME and data.pair=NAME.") from error
    if not labelled:
        return file
    # Rows that are out of scope need no label of the model's.
    outside = [is_out_of_scope(example, settings.out_of_scope) for example in file.examples]
    inside = [example for example, is_outside in zip(file.examples, outside, strict=True) if not is_outside]
    matched = predictor.model.kind.match_labels(inside, spec)
    remaining = iter(matched)
    examples = [one if is_outside else next(remaining) for one, is_outside in zip(file.examples, outside, strict=True)]
    pairs = zip(file.examples, examples, strict=True)
    if renamed := {f"{old.label} as {new.label}" for old, new in pairs if old.label != new.label}:
        warn(f"Reading the label {', '.join(sorted(renamed)[:10])}.")
    if unknown := unknown_labels(matched, spec):
        warn(f"The model lacks {len(unknown):,} labels of {name}, such as {min(unknown)}. Their rows count as wrong.")
    return file._replace(examples=examples)


def predict_file(
    predictor: Predictor, name: str, settings: FileSettings, split: str, out: Path | None, top: int = 0
) -> list[Prediction]:
    """Return each row's prediction with its inputs, its line in the file and any id. Also write them to `out`."""
    if out:
        require_new_file(out)
    if out and out.suffix.lower() not in (*_SEPARATORS, ".jsonl"):
        raise UserError(f"Cannot tell the format of {out}. End its name in .csv, .tsv or .jsonl.")
    examples, rows = read_for_model(predictor, name, settings, False, split).examples, []
    for example, prediction in zip(examples, predictor.predict(examples, top), strict=True):
        rows.append(origin_of(example) | predictor.model.kind.inputs_of(example) | prediction)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        with new_file(out) as staging:
            if separator := _SEPARATORS.get(out.suffix.lower()):
                write_sheet(staging, rows, separator)
            else:
                staging.write_bytes(json_lines(rows))
    return rows


def origin_of(example: Example) -> dict[str, Any]:
    return {"place": example.location} | ({} if example.id is None else {"id": example.id})


def json_lines(rows: list[Prediction]) -> bytes:
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode()


def evaluate_file(
    predictor: Predictor, name: str, settings: FileSettings, split: str, report: Path | None, threshold: float
) -> dict[str, float]:
    """Rows that are out of scope count only in out_of_scope_deferred."""
    if report:
        require_empty(report)
    spec, kind = predictor.model.spec, predictor.model.kind
    examples = read_for_model(predictor, name, settings, True, split).examples
    label = settings.out_of_scope or spec.out_of_scope
    if settings.out_of_scope:
        require_out_of_scope_rows(examples, settings.out_of_scope, kind)
    inside, predictions, outside = split_by_scope(examples, predictor.predict(examples), label)
    rates = scope_rates(predictions, outside, threshold) if label else {}
    if not inside:
        if report:
            raise UserError("Every row is out of scope, and a --report needs some that are not.")
        return rates | {"rows": len(examples)}
    scored = score(spec.kind, inside, predictions)
    if unlearnt := scored.never_right():
        warn(f"No row of these classes is predicted correctly: {listed(unlearnt)}.")
    if report:
        with new_directory(report) as staging:
            write_report(staging, kind, inside, predictions, scored, outside, **rates)
    return {**scored.scores, **rates, **scored.counts, "rows": len(examples)}
