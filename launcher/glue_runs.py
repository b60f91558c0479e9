"""`bertforge glue`: one fine-tuning for each model, task and seed, each of which leaves a small result."""

import json
import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ..data.errors import UserError
from ..data.files import checksum, remove_directory, replace_text
from ..data.keyed import key
from ..tasks.glue import PROTOCOL, choose_tasks, files_of, metric_of, read_glue, table
from ..tasks.predictor import Predictor
from ..tasks.scores import in_the_models_labels, score
from ..tasks.settings import FinetuneSettings
from ..tasks.task_model import open_task_model
from ..train.checkpoint import list_checkpoints
from ..train.run_dir import run_and_step
from .models import best_device
from .notices import warn
from .recipe import load_sections
from .tuning import finetune_examples, identity_of, stock_folder


class Plan(NamedTuple):
    model: str
    every_checkpoint: bool
    data: str
    tasks: list[str]
    seeds: int
    overrides: list[str]
    out: Path


def run_glue(plan: Plan, share: tuple[int, int]) -> None:
    """Does one share of the fine-tunings. Whichever command finds all results there prints the table."""
    settings = load_sections(FinetuneSettings, [*PROTOCOL, *plan.overrides], "glue")
    models, tasks = _models(plan), choose_tasks(plan.data, plan.tasks)
    contents = {
        task: key(*(checksum(Path(n)) if Path(n).is_file() else n for n in files_of(plan.data, task).values()))
        for task in tasks
    }
    trials = {}
    for model in models:
        # Results of other weights, settings or data get other names, so they are never mixed.
        digest = key(identity_of(model), settings.model_dump_json(exclude={"run"}))
        folder = plan.out / f"{re.sub(r'[^A-Za-z0-9@.-]+', '_', model)[-60:].strip('._')}-{digest:016x}"
        for task, seed in product(tasks, range(plan.seeds)):
            trials[model, task, seed] = folder / f"{task}-{contents[task]:016x}-{seed}.json"
    for (model, task, seed), result in list(trials.items())[share[0] :: share[1]]:
        if not result.exists():
            warn(f"{model} on {task}, seed {seed}")
            seeded = load_sections(FinetuneSettings, [*PROTOCOL, *plan.overrides, f"run.seed={seed}"], "glue")
            _fine_tune(model, task, plan.data, seeded, result)
    if waiting := sum(not result.exists() for result in trials.values()):
        print(f"This share is done. {waiting} of {len(trials)} results are still to come from the others.")
        return

    def scores(model: str, task: str) -> list[list[float]]:
        return [json.loads(trials[model, task, seed].read_bytes())["scores"] for seed in range(plan.seeds)]

    text = table({model: {task: scores(model, task) for task in tasks} for model in models})
    used = dict(override.split("=", 1) for override in [*PROTOCOL, *plan.overrides])
    text += f"\n\nDev sets; mean ± standard deviation of {plan.seeds} seeds; {' '.join(map('='.join, used.items()))}\n"
    replace_text(plan.out / "table.md", text)
    print(text, end="")


def _models(plan: Plan) -> list[str]:
    run, step = run_and_step(plan.model)
    steps = [checkpoint.step for checkpoint in list_checkpoints(run.checkpoints)]
    if plan.every_checkpoint and not steps:
        raise UserError(f"--checkpoints compares those of a run, and {plan.model} has none.")
    if not steps or (step is not None and not plan.every_checkpoint):
        return [plan.model]
    return [f"{run.path}@{step}" for step in (steps if plan.every_checkpoint else steps[-1:])]


def _fine_tune(model: str, task: str, data: str, settings: FinetuneSettings, result: Path) -> None:
    (train, devs), folder = read_glue(data, task), result.with_suffix("")
    with stock_folder(model, lasting=False) as backbone:
        finetune_examples(backbone, train, devs[0], folder, settings)
        predictor = Predictor(open_task_model(str(folder), best_device(), backbone))
    spec = predictor.model.spec
    sets = (in_the_models_labels(dev.examples, spec) for dev in devs)
    scores = [metric_of(task, score(spec.kind, examples, predictor.predict(examples))) for examples in sets]
    replace_text(result, json.dumps({"model": model, "scores": scores, "settings": settings.model_dump(mode="json")}))
    remove_directory(folder)
