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
from ..data.settings import HUB_PREFIX
from .files.loading import read_task
from .finetune.job import Job, finetune
from .kinds.kind import Scored
from .models.opening import open_task_model
from .predictor import Predictor
from .settings import FileSettings, FinetuneSettings

PROTOCOL = ("train.epochs=3", "train.batch=32", "train.keep=last", "window.length=128", "train.out_of_scope_share=0")
_POSITIVE = ("1", "equivalent", "duplicate")


class GlueTask(NamedTuple):
    metric: str
    dev_splits: tuple[str, ...] = ("",)


# WNLI is left out, as in BERT's paper: its dev set is adversarial to its training set.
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


def _normalized(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def choose_tasks(data: str, names: str | None) -> list[str]:
    """Return the tasks in the comma-separated `names`, or by default all tasks that `data` has."""
    requested, by_name = names.split(",") if names else [], {_normalized(task): task for task in TASKS}
    if unknown := [name for name in requested if _normalized(name) not in by_name]:
        raise UserError(f"There is no task {unknown[0]}. GLUE has {', '.join(TASKS)}.")
    available = [task for task in TASKS if data.startswith(HUB_PREFIX) or _folder(data, task)]
    chosen = [task for task in TASKS if _normalized(task) in map(_normalized, requested)] or available
    if not chosen or not {*chosen} <= {*available}:
        missing = " or ".join(task for task in chosen or TASKS if task not in available)
        raise UserError(f"{data} has no folder {missing} with train.tsv and dev.tsv. Omit --data to use the Hub.")
    return chosen


def _folder(data: str, task: str) -> Path | None:
    folders = filter(Path.is_dir, Path(data).glob("*"))
    return next((path for path in folders if _normalized(path.name) == _normalized(task)), None)


def files_of(data: str, task: str) -> dict[str, str]:
    """Map each split to its file, with the training split first."""
    hub = data.startswith(HUB_PREFIX)
    splits = ["train", *(("validation" if hub else "dev") + suffix for suffix in TASKS[task].dev_splits)]
    return {split: f"{data}:{_normalized(task)}" if hub else f"{_folder(data, task)}/{split}.tsv" for split in splits}


def data_digest(data: str, task: str) -> int:
    return key(*(checksum(Path(name)) if Path(name).is_file() else name for name in files_of(data, task).values()))


def run_trial(model: str, task: str, data: str, settings: FinetuneSettings, result: Path, title: str) -> None:
    """Fine-tune once, and keep only `result`, which holds the task's metric on each of its dev files."""
    scratch = result.with_suffix("")
    kind = "regression" if task == "STS-B" else "classification"
    train, *devs = (
        read_task(name, FileSettings(task=kind), split=split) for split, name in files_of(data, task).items()
    )
    finetune(Job(model, train, devs[0], scratch, settings))
    predictor = Predictor(open_task_model(str(scratch), best_device(), model))
    sets = (predictor.model.kind.match_labels(dev.examples, predictor.model.spec) for dev in devs)
    scores = [_metric_of(task, predictor.score(examples)) for examples in sets]
    replace_text(result, json.dumps({"model": title, "scores": scores, "settings": settings.model_dump(mode="json")}))
    remove_directory(scratch)


def _metric_of(task: str, scored: Scored) -> float:
    if TASKS[task].metric != "F1":
        return scored.scores[TASKS[task].metric]
    return next((row["f1-score"] for label, row in scored.classes.items() if label in _POSITIVE), 0.0)


def table(results: Mapping[str, Mapping[str, list[list[float]]]]) -> str:
    """Format `results[model][task][seed]`, which has one score for each dev file, as a Markdown table."""
    tasks = list(next(iter(results.values())))
    names = (f"{task}{' m/mm' * (task == 'MNLI')} ({TASKS[task].metric})" for task in tasks)
    lines = [f"| Model | {' | '.join(names)} | Mean |", "|---" * (len(tasks) + 2) + "|"]
    for model, by_task in results.items():
        cells = (" / ".join(map(_mean_and_std, zip(*seeds, strict=True))) for seeds in by_task.values())
        mean = statistics.mean(statistics.mean(map(statistics.mean, seeds)) for seeds in by_task.values())
        lines.append(f"| {model} | {' | '.join(cells)} | {100 * mean:.1f} |")
    return "\n".join(lines)


def _mean_and_std(scores: Sequence[float]) -> str:
    return f"{100 * statistics.mean(scores):.1f}" + (f" ± {100 * statistics.stdev(scores):.1f}" if scores[1:] else "")
