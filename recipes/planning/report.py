"""Put a plan into words, into a recipe and into the command that runs it."""

import math
import shlex
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from ...common.console import abbreviated, duration
from ...common.settings import compare, flatten
from ...train.estimates.footprint import count_parameters
from ...train.settings import Settings
from .search import DROPOUT_FROM_EPOCHS, TOKENS_PER_PARAMETER, Draft
from .sizes import CONTINUED

PUBLIC_TOKENS = 30e9  # MosaicBERT's budget for a Base model that matches BERT's
SLURM_MARGIN, SLURM_START_SECONDS = 1.5, 900  # the time to ask for, if the run needs less than its budget
_GIVEN = "You gave it."


def reasons(draft: Draft) -> dict[str, str]:
    return {
        "Size": _size(draft),
        "Steps": _steps(draft),
        "Batch": _batch(draft),
        "Learning rate": _learning_rate(draft),
        "Phases": _phases(draft),
        "Time": _time(draft),
    }


def advice(draft: Draft, fewer: Draft | None) -> dict[str, str]:
    found = {}
    if fewer:
        found["Fewer GPUs"] = (
            f"{fewer.machines} would train on {min(1, fewer.tokens / draft.tokens):.0%} of these tokens in a predicted "
            f"{duration(fewer.seconds)}, at an efficiency of {fewer.efficiency:.0%}. "
            f"Plan again with --gpus {fewer.machines.count}."
        )
    if not draft.settings.model.init_from and draft.tokens < PUBLIC_TOKENS:
        found["Better start"] = (
            "A public model has seen far more text than this run will, so it is probably the better start. Plan again "
            "with model.init_from=NAME. Add model.new_vocabulary=true if the corpus has another tokenizer, and "
            "model.layers=4 for a smaller model."
        )
    return found


def _size(draft: Draft) -> str:
    model, given = draft.settings.model, draft.request.given
    parameters = count_parameters(draft.settings, draft.request.mixture.vocabulary.size)
    shape = f"{model.layers} layers of {model.hidden}, {abbreviated(parameters)} parameters."
    if model.init_from:
        return f"{shape} It follows from the source model."
    ratio = draft.tokens / draft.layer_parameters
    choice = "It is the largest that gets enough" if ratio >= TOKENS_PER_PARAMETER else "It is the smallest size"
    return (
        f"{shape} {'You gave the width' if 'model.hidden' in given else choice}: {ratio:,.0f} tokens for each "
        f"parameter of its layers, where encoders want at least {TOKENS_PER_PARAMETER} (OptiBERT, EMNLP 2025)."
    )


def _steps(draft: Draft) -> str:
    text = f"{draft.settings.train.steps:,}, for {abbreviated(draft.tokens)} tokens or {draft.epochs:,.2f} epochs. "
    if not draft.ends_early:
        text += "No more fit into the time."
    elif draft.size is CONTINUED:
        text += f"The time allows more, but the recipe `continue` stops at {draft.max_epochs} epochs."
    else:
        text += f"The time allows more, but a plan stops at BERT's {draft.max_epochs} epochs (Devlin et al., 2018)."
    if (
        draft.settings.model.dropout
        and not draft.settings.model.init_from
        and "model.dropout" not in draft.request.given
    ):
        text += f" With over {DROPOUT_FROM_EPOCHS} epochs, the model gets BERT's dropout."
    return text


def _batch(draft: Draft) -> str:
    rows, length = draft.settings.train.global_batch, draft.settings.data.seq_len
    text = f"{rows:,} rows of {length} tokens. "
    if "train.global_batch" in draft.request.given:
        return text + _GIVEN
    text += "It grows with the run's tokens, as it does from `small` to `base`"
    if draft.batch_growth > 1:
        return f"{text}, and is about {draft.batch_growth} times that, so that less time goes into waiting."
    return f"{text}, and gives every GPU the same number of rows." if draft.machines.count > 1 else f"{text}."


def _learning_rate(draft: Draft) -> str:
    settings, source = draft.settings, draft.size.lr_source
    text = f"{settings.optimizer.lr:g} at its peak. "
    if "optimizer.lr" in draft.request.given:
        return text + _GIVEN
    if settings.train.global_batch * settings.data.seq_len < draft.size.batch_tokens:
        return f"{text}The value for a larger batch {source}. It is scaled by the square root of the batches' ratio."
    return f"{text}It {source}."


def _phases(draft: Draft) -> str:
    phases = draft.settings.schedules.phases
    text = ", then ".join(f"{len(phase.steps):,} steps at length {phase.seq_len}" for phase in phases) + ". "
    if any(name.startswith(("data.seq_len", "phase")) for name in draft.request.given):
        return text + "You gave them."
    if len(phases) > 1:
        source = "the recipe `small`" if draft.size.recipe == "small" else "BERT"
        return f"{text}Short rows come first because they cost less, as in {source}."
    return text + ("It is that of `continue`." if draft.size is CONTINUED else "Longer rows would gain little here.")


def _time(draft: Draft) -> str:
    machines = draft.machines
    if machines.here:
        total = duration(draft.seconds + draft.spare_seconds)
        text = f"{total} on {machines}, from steps that were timed at {draft.seconds_per_step:.2f} s."
    else:
        network = f" with {machines.gigabits:g} Gb/s for each node" if machines.count > machines.per_node else ""
        text = f"A predicted {duration(draft.seconds)} on {machines}{network}, from the GPU's data sheet."
    return f"{text} The predicted efficiency is {draft.efficiency:.0%} of one GPU's." if machines.count > 1 else text


def as_table(found: dict[str, str], width: int = 120) -> str:
    margin = max(map(len, found)) + 2
    lines = (
        textwrap.fill(text, width, initial_indent=name.ljust(margin), subsequent_indent=" " * margin)
        for name, text in found.items()
    )
    return "\n".join(lines)


def as_recipe(draft: Draft, found: dict[str, str]) -> str:
    """Write what the user gave and what departs from the defaults, below the reasons."""
    values, given = flatten(draft.settings), draft.request.given
    defaults = flatten(Settings.model_validate({"run": {"dir": values["run.dir"]}}))
    names = {*compare(defaults, values), *given, "model.layers", "data.seq_len", "train.steps", "train.global_batch"}
    names |= {"optimizer.lr"}
    if draft.settings.model.init_from:  # the rest of the shape is the source's
        names = {name for name in names if not name.startswith("model.") or name in given or name.endswith("layers")}
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in (values | {"run.dir": given.get("run.dir")}).items():
        if name in names:
            section, key = name.split(".")
            sections[section][key] = value
    header = textwrap.indent(as_table(found, 118), "# ")
    return f"{header}\n{yaml.safe_dump(dict(sections), sort_keys=False, allow_unicode=True)}"


def as_command(draft: Draft, recipe: Path) -> str:
    machines = draft.machines
    # Without a folder, the name could be taken for a shipped recipe or for an option.
    name = str(recipe) if recipe.suffix and not str(recipe).startswith("-") else str(recipe.absolute())
    if machines.here:
        return shlex.join(["bertforge", "pretrain", name, *([f"--ranks={machines.count}"] if machines.gpu else [])])
    minutes = math.ceil(min(draft.request.seconds, SLURM_MARGIN * draft.seconds + SLURM_START_SECONDS) / 60)
    flags = [
        f"--nodes={machines.count // machines.per_node}",
        f"--gres=gpu:{machines.per_node}",
        f"--ntasks-per-node={machines.per_node}",
        f"--time={minutes // 60}:{minutes % 60:02}:00",
    ]
    script = "slurm/pretrain_large.sh" if draft.size.recipe == "large" else "slurm/pretrain_base.sh"
    return shlex.join(["sbatch", *flags, script, name])
