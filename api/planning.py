"""Plan a run for a corpus and a budget."""

import math
import os
from pathlib import Path
from typing import Any

from ..common.console import say
from ..common.errors import UserError
from ..common.files import local_path, replace_text, require_new_file
from ..common.gpus import GPUS_IN_A_NODE, NETWORK_GIGABITS
from ..common.settings import Overrides, parse_overrides
from ..data.stream.mixture import open_mixture
from ..recipes.loader import BUDGETS, load_settings

MAX_HOURS, MAX_GPUS, FEWEST_STEPS = 24 * 365, 4_096, 10


def plan(
    settings: Overrides,
    out: str | Path,
    *,
    hours: float,
    gpu: str | None = None,
    gpus: int | None = None,
    gpus_per_node: int = GPUS_IN_A_NODE,
    network: float = NETWORK_GIGABITS,
) -> dict[str, Any]:
    """Write a recipe to `out`, and return its main figures. Without `gpu`, time steps on this machine."""
    out, given = local_path(out), parse_overrides(settings)
    _require_plannable(given, out)
    if not (0 < hours <= MAX_HOURS and 0 < network < math.inf and 0 < (gpus or 1) <= MAX_GPUS and gpus_per_node > 0):
        raise UserError(f"A plan is for up to {MAX_HOURS:,} hours and {MAX_GPUS:,} GPUs, and every figure is above 0.")
    any_width = {} if given.get("model.init_from") else {"model.heads": 1}
    checked = load_settings("base", any_width | given | {"train.steps": 1, "run.dir": os.devnull})
    mixture = open_mixture(checked.data.corpus)
    for corpus in mixture.corpora:
        corpus.require_compatible(checked.data)
    from ..recipes.planning import report, search  # imports torch
    from ..recipes.planning.machines import Machines
    from ..train.checkpoint.resume import require_rows_for_all_ranks

    if gpu and gpu.lower() != "cpu":
        machines = Machines.named(gpu.lower(), gpus or 1, gpus_per_node, network, checked.train)
    else:
        machines = Machines.at_hand(gpus, checked.train)
    draft = predicted = search.best_draft(search.Request(given, mixture, 3600 * hours), machines)
    require_rows_for_all_ranks(draft.settings, mixture, machines.count)
    if machines.here:
        say(f"Timing steps on {machines}.")
        draft = draft.timed()
    if draft.steps_in_time < FEWEST_STEPS:
        raise UserError(f"{hours:g} hours are too short for {FEWEST_STEPS} steps on {machines}. Raise --hours.")
    fewer = search.on_fewer_gpus(predicted)
    reasons, command = report.reasons(draft) | report.advice(predicted, fewer), report.as_command(draft, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_text(out, report.as_recipe(draft, reasons))
    say(f"{report.as_table(reasons)}\n\nWrote {out}. Train with:\n  {command}")
    return {
        "tokens": draft.tokens,
        "epochs": draft.epochs,
        "hours": draft.seconds / 3600,
        "timed": machines.here,
        "efficiency": draft.efficiency,
        "fewer_gpus": fewer and fewer.machines.count,
        "command": command,
    }


def _require_plannable(given: dict[str, Any], out: Path) -> None:
    require_new_file(out)
    if lengths := sorted(given.keys() & BUDGETS):
        raise UserError(f"A plan chooses the run's length from the hours. Leave {lengths[0]} out.")
    if given.get("run.from"):
        raise UserError("A plan is for a new run. To start from a run's weights, give model.init_from, not run.from.")
