"""Give each paraphrase in a file the labels of the training example that it rewords."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ...common.console import counted, warn
from ...common.errors import UserError
from ...data.readers.records import Request
from ..examples import Example, marks_entities, text_of, whole_words
from ..files.cells import as_text
from ..files.columns import folded, usual_column
from ..files.rows import read_rows
from ..files.sheets import unescaped
from ..files.slot_files import without_markup
from ..kinds.entities import with_spans
from ..kinds.spans import Labelled, true_spans
from ..settings import FileSettings

_COLUMNS = {"original": ("text", "original", "source", "原文"), "paraphrase": ("paraphrase", "paraphrases", "改写")}


def text_key(text: str) -> str:
    """Texts that differ only in case, spacing and punctuation have the same key."""
    return folded(text) or text


def paraphrased(path: Path, encoding: str, examples: list[Example]) -> list[Example]:
    """Only training examples are given here, so the paraphrase of a dev text finds no original and is left out."""
    by_text = defaultdict(list)
    for example in examples:
        by_text[text_key(example.text)].append(example)
    pairs, copies, unmatched, unfit = _read(path, encoding), list[Example](), 0, 0
    for original, paraphrase in pairs:
        originals = dict.fromkeys(by_text.get(text_key(original), ()))
        # If it is a training text already, it adds nothing, or contradicts that text's label.
        reworded = [] if text_key(paraphrase) in by_text else [_reworded(one, paraphrase) for one in originals]
        copies += filter(None, reworded)
        unmatched, unfit = unmatched + (not originals), unfit + bool(originals and not any(reworded))
    if unmatched == len(pairs):
        raise UserError(f"No text of {path} is a text of the training set, so no paraphrase has a label.")
    warn(
        f"{path}: of {counted(len(pairs), 'paraphrase')}, {unmatched:,} reword no training text, and {unfit:,} repeat "
        "one or do not keep its slots. Those are left out."
    )
    return copies


def _read(path: Path, encoding: str) -> list[tuple[str, str]]:
    known = {name for names in _COLUMNS.values() for name in names}
    rows = read_rows(str(path), Request(encoding, lambda cell: folded(cell) in known), labelled=True, split="train")
    original, paraphrase = (
        usual_column(str(path), rows, FileSettings(), role, [names]) for role, names in _COLUMNS.items()
    )
    if not (original and paraphrase):
        raise UserError(f"{path} needs a header with the columns text and paraphrase.")
    pairs = []
    for row in rows:
        cell = row.fields.get(paraphrase)
        try:
            pairs += [
                (_plain(row.fields.get(original)), _plain(one)) for one in (cell if isinstance(cell, list) else [cell])
            ]
        except ValueError as error:
            raise UserError(f"{path}, {row.location}: its text or paraphrase is not a text. Fix it.") from error
    return [pair for pair in dict.fromkeys(pairs) if all(pair)]


def _plain(cell: object) -> str:
    return without_markup(unescaped(as_text(cell)))[0].strip()


def _reworded(example: Example, text: str) -> Example | None:
    """Return None unless the new text has each entity exactly once, and each value of a state that the old one has."""
    copy = replace(example, text=text, words=None)
    if example.turn:
        patterns = (whole_words(text_of(value)) for value in (example.turn.after or {}).values())
        return copy if all(one.search(text) or not one.search(example.text) for one in patterns) else None
    if example.tags is None:
        return copy
    spans = []
    for slot, start, end in true_spans(example):
        if len(found := list(whole_words(example.text[start:end]).finditer(text))) != 1:
            return None
        spans.append(Labelled(slot, *found[0].span()))
    spans.sort(key=lambda span: span.start)
    is_valid = marks_entities(example.tags) and all(one.end <= other.start for one, other in pairwise(spans))
    return with_spans(copy, spans) if is_valid else None
