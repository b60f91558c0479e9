"""GLUE's tasks, where their files are, and the table of their scores."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.errors import UserError
from ..data.inputs import HUB_PREFIX
from .examples import TaskFile
from .files import read_task
from .scores import Scored
from .settings import FileSettings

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


def choose_tasks(data: str, asked: Sequence[str]) -> list[str]:
    """Those asked for, or else all that are there."""
    by_name = {_plain(task): task for task in TASKS}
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


def read_glue(data: str, task: str) -> tuple[TaskFile, list[TaskFile]]:
    """The training file, and each dev file."""
    asked = FileSettings(task="regression" if task == "STS-B" else "classification")
    train, *dev = (read_task(name, asked, split=split) for split, name in files_of(data, task).items())
    return train, dev


def metric_of(task: str, scored: Scored) -> float:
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
