"""Apply a fine-tuned model to a file: predict its rows, or evaluate on them."""

import json
from pathlib import Path

from ..common.console import warn
from ..common.errors import UserError
from ..common.files import new_directory, new_file, require_vacant
from .examples import Prediction, TaskFile
from .files.loading import read_task
from .files.sheets import write_sheet
from .predictor import Predictor
from .report import write_report
from .scores import score, unknown_labels
from .settings import FileSettings

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def read_for(predictor: Predictor, name: str, asked: FileSettings, labelled: bool, split: str) -> TaskFile:
    spec = predictor.model.spec
    file = read_task(name, asked.model_copy(update={"task": spec.kind}), labelled, split)
    try:
        predictor.require_fit(file.examples[0])
    except UserError as error:
        raise UserError(f"{error} Name the columns of {name} with data.text=NAME and data.pair=NAME.") from error
    if not labelled:
        return file
    examples = predictor.model.kind.match_labels(file.examples, spec)
    renamed = {
        f"{old.label} as {new.label}"
        for old, new in zip(file.examples, examples, strict=True)
        if old.label != new.label
    }
    if renamed:
        warn(f"Reading the label {', '.join(sorted(renamed)[:10])}.")
    if unknown := unknown_labels(examples, spec):
        warn(f"The model lacks {len(unknown):,} labels of {name}, such as {min(unknown)}. Their rows count as wrong.")
    return file._replace(examples=examples)


def predict_file(
    predictor: Predictor, name: str, asked: FileSettings, split: str, out: Path | None
) -> list[Prediction]:
    """Each prediction comes with its inputs, its place in the file and any id."""
    if out and out.exists():
        raise UserError(f"{out} already exists. Name a new file, or remove this one first.")
    if out and out.suffix.lower() not in (*_SEPARATORS, ".jsonl"):
        raise UserError(f"Cannot tell the format of {out}. End its name in .csv, .tsv or .jsonl.")
    examples, rows = read_for(predictor, name, asked, False, split).examples, []
    for example, prediction in zip(examples, predictor.predict(examples), strict=True):
        origin = {"place": example.location} | ({} if example.id is None else {"id": example.id})
        rows.append(origin | predictor.model.kind.inputs_of(example) | prediction)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        with new_file(out) as staging:
            if separator := _SEPARATORS.get(out.suffix.lower()):
                write_sheet(staging, rows, separator)
            else:
                staging.write_bytes(json_lines(rows))
    return rows


def json_lines(rows: list[Prediction]) -> bytes:
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode()


def evaluate_file(
    predictor: Predictor, name: str, asked: FileSettings, split: str, report: Path | None
) -> dict[str, float]:
    if report:
        require_vacant(report)
    examples = read_for(predictor, name, asked, True, split).examples
    predictions = predictor.predict(examples)
    scored = score(predictor.model.spec.kind, examples, predictions)
    if report:
        with new_directory(report) as staging:
            write_report(staging, predictor.model.kind, examples, predictions, scored)
    return {**scored.scores, **scored.counts, "rows": len(examples)}
