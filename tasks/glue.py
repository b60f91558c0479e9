"""GLUE's tasks, where their files are, and the table of their scores."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.devices import best_device
from ..common.errors import UserError
from ..common.files import checksum, remove_directory, replace_text
from ..common.hashing import key
from ..data.readers.arrow import HUB_PREFIX
from .files.loading import read_task
from .finetune.job import Job, finetune
from .kinds.kind import Scored
from .models.task_model import open_task_model
from .predictor import Predictor
from .scores import score
from .settings import FileSettings, FinetuneSettings

PROTOCOL = ("train.epochs=3", "train.batch=32", "train.keep=last", "window.length=128")
_POSITIVE = ("1", "equivalent", "duplicate")


class GlueTask(NamedTuple):
    metric: str
    dev_splits: tuple[str, ...] = ("",)


# WNLI is left out, as in BERT's paper: its dev set is built against its training set.
TASKS = {
    "CoLA": GlueTask("mcc"),
    "SST-2": GlueTask("accuracy"),
    "MRPC": GlueTask("F1"),
    "STS-B": GlueTask("spearman"),
    "QQP": GlueTask("F1"),
    "MNLI": GlueTask("accuracy", ("_matched", "_mismatched")),
    "QNLI": GlueTask("accuracy"),
    "RTE": GlueTask("accuracy"),
}


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def choose_tasks(data: str, names: str | None) -> list[str]:
    """Pick the tasks that are named, between commas, or else all that are there."""
    asked, by_name = names.split(",") if names else [], {_plain(task): task for task in TASKS}
    if unknown := [name for name in asked if _plain(name) not in by_name]:
        raise UserError(f"There is no task {unknown[0]}. GLUE has {', '.join(TASKS)}.")
    there = [task for task in TASKS if data.startswith(HUB_PREFIX) or _folder(data, task)]
    chosen = [task for task in TASKS if _plain(task) in map(_plain, asked)] or there
    if not chosen or not {*chosen} <= {*there}:
        lacking = " or ".join(task for task in chosen or TASKS if task not in there)
        raise UserError(
            f"{data} has no folder {lacking}, with train.tsv and dev.tsv. Without --data, the Hub has them."
        )
    return chosen


def _folder(data: str, task: str) -> Path | None:
    return next((path for path in Path(data).glob("*") if path.is_dir() and _plain(path.name) == _plain(task)), None)


def files_of(data: str, task: str) -> dict[str, str]:
    """By split, with the training one first."""
    hub = data.startswith(HUB_PREFIX)
    splits = ["train", *(("validation" if hub else "dev") + suffix for suffix in TASKS[task].dev_splits)]
    return {split: f"{data}:{_plain(task)}" if hub else f"{_folder(data, task)}/{split}.tsv" for split in splits}


def data_digest(data: str, task: str) -> int:
    return key(*(checksum(Path(name)) if Path(name).is_file() else name for name in files_of(data, task).values()))


def run_trial(model: str, task: str, data: str, settings: FinetuneSettings, result: Path, title: str) -> None:
    """Fine-tune once, and keep only `result`, which holds the task's metric on each of its dev files."""
    scratch = result.with_suffix("")
    asked = FileSettings(task="regression" if task == "STS-B" else "classification")
    train, *devs = (read_task(name, asked, split=split) for split, name in files_of(data, task).items())
    finetune(Job(model, train, devs[0], scratch, settings))
    predictor = Predictor(open_task_model(str(scratch), best_device(), model))
    sets = (predictor.model.kind.match_labels(dev.examples, predictor.model.spec) for dev in devs)
    scores = [_metric_of(task, score(str(asked.task), examples, predictor.predict(examples))) for examples in sets]
    replace_text(result, json.dumps({"model": title, "scores": scores, "settings": settings.model_dump(mode="json")}))
    remove_directory(scratch)


def _metric_of(task: str, scored: Scored) -> float:
    if TASKS[task].metric != "F1":
        return scored.scores[TASKS[task].metric]
    return next((row["f1-score"] for label, row in scored.classes.items() if label in _POSITIVE), 0.0)


def table(results: Mapping[str, Mapping[str, list[list[float]]]]) -> str:
    """From each model's, task's and seed's scores, one for each dev file."""
    tasks = list(next(iter(results.values())))
    names = (f"{task}{' m/mm' * (task == 'MNLI')} ({TASKS[task].metric})" for task in tasks)
    lines = [f"| Model | {' | '.join(names)} | Mean |", "|---" * (len(tasks) + 2) + "|"]
    for model, by_task in results.items():
        cells = (" / ".join(map(_spread, zip(*seeds, strict=True))) for seeds in by_task.values())
        mean = statistics.mean(statistics.mean(map(statistics.mean, seeds)) for seeds in by_task.values())
        lines.append(f"| {model} | {' | '.join(cells)} | {100 * mean:.1f} |")
    return "\n".join(lines)


def _spread(scores: Sequence[float]) -> str:
    return f"{100 * statistics.mean(scores):.1f}" + (f" ± {100 * statistics.stdev(scores):.1f}" if scores[1:] else "")
