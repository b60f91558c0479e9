"""`bertforge predict`, and `evaluate` and `export` for a model with a task's head."""

import json
import sys
from pathlib import Path
from typing import Any

import torch

from ..data.errors import UserError
from ..data.files import new_directory, new_file, require_vacant
from ..tasks.examples import Example, TaskFile
from ..tasks.predictor import Predictor
from ..tasks.report import write_report
from ..tasks.scores import in_the_models_labels, score, unknown_labels
from ..tasks.settings import FileSettings
from ..tasks.sheets import inputs_of, write_sheet
from ..tasks.task_model import open_task_model, read_spec
from .models import best_device
from .notices import warn
from .tuning import read_aloud

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def read_for(predictor: Predictor, name: str, asked: FileSettings, labelled: bool, split: str) -> TaskFile:
    spec = predictor.model.spec
    file = read_aloud(name, asked.model_copy(update={"task": spec.kind}), labelled, split)
    try:
        predictor.require_fit(file.examples[0])
    except UserError as error:
        raise UserError(f"{error} Name the columns of {name} with data.text=NAME and data.pair=NAME.") from error
    if not labelled:
        return file
    examples = in_the_models_labels(file.examples, spec)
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


def predict(model: str, backbone: str | None, name: str, asked: FileSettings, split: str, out: Path | None) -> None:
    if out and out.exists():
        raise UserError(f"{out} already exists. Name a new file, or remove this one first.")
    if out and out.suffix.lower() not in (*_SEPARATORS, ".jsonl"):
        raise UserError(f"Cannot tell the format of {out}. End its name in .csv, .tsv or .jsonl.")
    predictor = Predictor(open_task_model(model, best_device(), backbone))
    examples = read_for(predictor, name, asked, False, split).examples
    predictions = zip(examples, predictor.predict(examples), strict=True)
    rows = [
        _whence(example) | inputs_of(example, predictor.model.spec.kind) | prediction
        for example, prediction in predictions
    ]
    lines = (f"{json.dumps(row, ensure_ascii=False)}\n".encode() for row in rows)  # UTF-8, under any locale
    if out is None:
        sys.stdout.buffer.writelines(lines)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with new_file(out) as staging:
        if separator := _SEPARATORS.get(out.suffix.lower()):
            write_sheet(staging, rows, separator)
        else:
            staging.write_bytes(b"".join(lines))
    print(f"Wrote {len(rows):,} predictions to {out}.")


def _whence(example: Example) -> dict[str, str]:
    return {"place": example.place} | ({} if example.id is None else {"id": example.id})


def evaluate(
    model: str, backbone: str | None, name: str, asked: FileSettings, split: str, report: Path | None
) -> dict[str, Any]:
    if report:
        require_vacant(report)
    predictor = Predictor(open_task_model(model, best_device(), backbone))
    examples, kind = read_for(predictor, name, asked, True, split).examples, predictor.model.spec.kind
    predictions = predictor.predict(examples)
    if report:
        with new_directory(report) as staging:
            write_report(staging, kind, examples, predictions, {})
    scored = score(kind, examples, predictions)
    correct = {"correct": scored.errors.count(0)} if kind == "classification" else {}
    return {**scored.scores, **correct, "rows": len(examples)}


def export_merged(model: str, backbone: str | None, out: Path) -> None:
    spec = read_spec(model)
    if spec is None or spec.method.name != "lora":
        stock = spec is None or not spec.method.light
        raise UserError(
            f"{model} {'opens in stock transformers as it is' if stock else 'has no stock form: only LoRA merges'}."
        )
    with new_directory(out) as staging:
        open_task_model(model, torch.device("cpu"), backbone).merged().save(staging)
