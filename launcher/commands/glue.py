"""Fine-tune on GLUE over several seeds, and print a table of the scores."""

import json
import re
from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path

from ...common.console import warn
from ...common.errors import UserError
from ...common.files import replace_text
from ...common.hashing import key
from ...common.settings import load_sections, parse_overrides
from ...tasks.settings import FinetuneSettings
from ..options import DEFAULT, MODEL_HELP, add_part, add_settings, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--data", default="hf:nyu-mll/glue", metavar="DIR", help=f"GLUE's files; {DEFAULT}")
    parser.add_argument("--tasks", metavar="A,B", help="default: all that --data has")
    parser.add_argument("--seeds", type=positive, default=3, metavar="N", help=f"runs per task; {DEFAULT}")
    parser.add_argument("--checkpoints", action="store_true", help="compare all checkpoints of the run MODEL")
    parser.add_argument("--out", type=Path, default=Path("runs/glue"), metavar="DIR", help=f"for results; {DEFAULT}")
    add_part(parser)
    add_settings(parser, FinetuneSettings())


def run(args: Namespace) -> None:
    """Each fine-tuning writes a result file. With --task, the part that finds all of them done prints the table."""
    from ...hub.export import hf_folder
    from ...hub.models import identity_of
    from ...tasks.glue import PROTOCOL, choose_tasks, data_digest, run_trial, table

    overrides = parse_overrides([*PROTOCOL, *args.overrides])
    settings, models = load_sections(FinetuneSettings, overrides, "glue"), _models(args.model, args.checkpoints)
    tasks = {task: data_digest(args.data, task) for task in choose_tasks(args.data, args.tasks)}
    results = {}
    for model in models:
        # Results for other weights, settings or data get other names, so they are never mixed.
        digest = key(identity_of(model), settings.model_dump_json(exclude={"run", "card"}))
        folder = args.out / f"{re.sub(r'[^A-Za-z0-9@.-]+', '_', model)[-60:].strip('._')}-{digest:016x}"
        for task, seed in product(tasks, range(args.seeds)):
            results[model, task, seed] = folder / f"{task}-{tasks[task]:016x}-{seed}.json"
    for (model, task, seed), result in list(results.items())[args.task[0] - 1 :: args.task[1]]:
        if not result.exists():
            warn(f"{model} on {task}, seed {seed}")
            with hf_folder(model, permanent=False) as source:
                seeded = load_sections(FinetuneSettings, overrides | {"run.seed": seed}, "glue")
                run_trial(source, task, args.data, seeded, result, model)
    if waiting := sum(not result.exists() for result in results.values()):
        print(f"This part is done. {waiting} of {len(results)} results are still to come from the others.")
        return

    def scores(model: str, task: str) -> list[list[float]]:
        return [json.loads(results[model, task, seed].read_bytes())["scores"] for seed in range(args.seeds)]

    text = table({model: {task: scores(model, task) for task in tasks} for model in models})
    used = " ".join(f"{name}={'null' if value is None else value}" for name, value in overrides.items())
    text += f"\n\nDev sets; mean ± standard deviation of {args.seeds} seeds; {used}\n"
    replace_text(args.out / "table.md", text)
    print(text, end="")


def _models(model: str, every_checkpoint: bool) -> list[str]:
    from ...train.checkpoint.format import list_checkpoints
    from ...train.checkpoint.run_dir import parse_run_name

    run, step = parse_run_name(model)
    steps = [checkpoint.step for checkpoint in list_checkpoints(run.checkpoints)]
    if every_checkpoint and not steps:
        raise UserError(f"--checkpoints compares a run's checkpoints, and {model} has none.")
    if not steps or (step is not None and not every_checkpoint):
        return [model]
    return [f"{run.path}@{step}" for step in (steps if every_checkpoint else [run.model_step(steps[-1])])]
