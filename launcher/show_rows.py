"""`bertforge inspect --step`: show the exact rows (packed sequences) that a training step uses."""

import json
from collections.abc import Callable
from pathlib import Path

from rich import get_console
from rich.text import Text

from ..common.errors import UserError
from ..data.stream.batch import Batch
from ..data.stream.masking import NO_LABEL
from ..data.stream.mixture import open_mixture
from ..data.stream.order import Leg
from ..data.stream.pairs import IS_NEXT
from ..data.stream.rows import Rows
from ..recipes.loader import load_settings, split_arguments
from ..train.checkpoint.format import list_checkpoints
from ..train.checkpoint.progress import Progress, legs_after, read_rollbacks, rows_of_step
from ..train.checkpoint.run_dir import RunDir
from ..train.settings import Settings

_BOUNDARY, _SHOWN, _TARGET, _SECOND = "bold cyan", "red", "bold green", "yellow"
_LABELS = {"nsp": ("is next", "from another document"), "sop": ("in order", "swapped")}


def show_step(path: Path, arguments: list[str], step: int, count: int, as_json: bool) -> None:
    settings, numbers, legs = _find_step(path, arguments, step)
    if step > settings.train.steps:
        raise UserError(f"There is no step {step:,}: train.steps is {settings.train.steps:,}.")
    mixture = open_mixture(settings.data.corpus)
    for corpus in mixture.corpora:
        corpus.require_compatible(settings.data)
    data = settings.data.at_length(settings.schedules.phase_at(step).seq_len)
    rows = Rows(mixture.cached_in(path), "train", data, settings.run.seed, legs)
    batch = rows.batch(numbers[:count], settings.schedules.mask_rate(step))
    if as_json:
        fields = {name: field.tolist() for name, field in batch._asdict().items()}
        print(json.dumps({"step": step, "rows": list(numbers[:count]), **fields}))
        return
    console, id_to_token = get_console(), mixture.first.tokenizer().id_to_token
    legend = Text.assemble("A target reads {", ("shown", _SHOWN), "|", ("answer", _TARGET), "}.")
    console.print(Text(f"Step {step:,} trains on rows {numbers[0]:,} to {numbers[-1]:,}. ") + legend)
    for number, row in zip(numbers, batch.split(1), strict=False):
        console.print(Text(f"\nRow {number:,}", "bold"))
        for line in _render(row, id_to_token, {mixture.vocabulary.cls, mixture.vocabulary.sep}, settings):
            console.print(line)


def _find_step(path: Path, arguments: list[str], step: int) -> tuple[Settings, range, list[Leg]]:
    run = RunDir(path)
    if not run.exists():
        recipe, overrides = split_arguments(arguments)
        settings = load_settings(recipe or "base", [*overrides, f"data.corpus={path}"])
        return settings, rows_of_step(step, settings.schedules, Progress(), []), legs_after(0, settings.schedules)
    if arguments:
        raise UserError(f"{path} is a run, which has its own settings. Give a recipe or settings only with a corpus.")
    settings, start = run.settings(), Progress()
    if settings.run.origin:  # a branch continues another run's data, from a position only its checkpoints hold
        earlier = [found for found in list_checkpoints(run.checkpoints) if found.step < step]
        if not earlier:
            raise UserError(f"{path} is a branch, and has no checkpoint before step {step:,}. Choose a later step.")
        start = earlier[-1].record().progress
    legs = record.legs if (record := run.newest_record()) else legs_after(0, settings.schedules)
    return settings, rows_of_step(step, settings.schedules, start, read_rollbacks(run.rollbacks)), legs


def _render(row: Batch, to_text: Callable[[int], str | None], boundaries: set[int], settings: Settings) -> list[Text]:
    def word(token: int) -> str:
        text = to_text(token) or ""
        return text if text.isprintable() else ascii(text)[1:-1]  # escape terminal control codes

    ids, positions, segments = (field[0].tolist() for field in (row.input_ids, row.positions, row.segments))
    answers = dict(zip(row.targets[0].tolist(), row.labels[0].tolist(), strict=True))
    slots = zip(row.pair_places[0].tolist(), row.pair_labels[0].tolist(), strict=True)
    pairs, length = {index: label for index, label in slots if label != NO_LABEL}, int(row.lengths[0])
    lines: list[Text] = []
    for index, token in enumerate(ids[:length]):
        if positions[index] == 0:
            relation = f"({_LABELS[settings.data.pair_task][pairs[index] != IS_NEXT]}) " if index in pairs else ""
            lines.append(Text.assemble((relation, _TARGET)))
        if answers.get(index, NO_LABEL) != NO_LABEL:
            lines[-1] += Text.assemble("{", (word(token), _SHOWN), "|", (word(answers[index]), _TARGET), "} ")
        else:
            lines[-1].append(f"{word(token)} ", _BOUNDARY if token in boundaries else _SECOND * segments[index])
    return lines + ([Text(f"({len(ids) - length} of padding)", "dim")] if length < len(ids) else [])
