"""Which columns of a table hold the texts and the label."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..data.errors import UserError
from ..data.records import TEXT_COLUMNS
from .rows import Row
from .settings import FileSettings

_PAIRS = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "text", "question", "query", "句子")),
    *(("texta", "textb"), ("sentencea", "sentenceb"), ("text", "textpair"), ("premise", "hypothesis")),
    *(("question", "context"), ("question", "sentence"), ("question", "passage"), ("1string", "2string")),
)
_TEXTS = (("text",), ("tokens", "words"), (*TEXT_COLUMNS, "query", "question", "review", "message", "comment", "tweet"))
_LABELS = (
    ("label", "labels", "goldlabel", "标签"),
    ("answers", "answer", "nertags", "tags"),
    ("category", "class", "intent", "target", "sentiment", "isduplicate", "quality", "类别"),
    AMOUNTS := ("score", "rating", "stars", "similarity"),
)
_KNOWN = {name for group in (*_PAIRS, *_TEXTS, *_LABELS) for name in group}
_ID = re.compile(r"(.*[\W_])?id|idx|index|guid|uid|no\.?|unnamed.*|__index_level_\d+__", re.IGNORECASE)


class Columns(NamedTuple):
    text: str
    pair: str | None
    label: str | None


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def is_name(cell: str, asked: FileSettings) -> bool:
    """Nothing is, once the text's column is asked for by number."""
    named = (folded(name) for name in (asked.text, asked.pair, asked.label) if name and not name.isdecimal())
    like_a_name = len(cell) < 100 and not cell.endswith(("?", "!", ".")) and not (asked.text or "").isdecimal()
    return like_a_name and folded(cell) in {*_KNOWN, *named}


def find_columns(name: str, rows: list[Row], asked: FileSettings, labelled: bool) -> Columns:
    names = list(dict.fromkeys(column for row in rows for column in row.cells))
    numbered = all(map(str.isdecimal, names))

    def unclear(role: str, key: str, among: Sequence[str]) -> UserError:
        shown = [str(rows[0].cells.get(column) if numbered else column)[:30] for column in among[:20]]
        way_out = f"data.{key}=NAME" + (f", or, if that line is no header, data.{key}=NUMBER" if numbered else "")
        return UserError(f"In {name}, cannot tell the {role} among the columns {shown}. Name it with {way_out}.")

    def given(key: str) -> str | None:
        wanted = getattr(asked, key)
        if wanted is None or wanted in names:
            return wanted  # type: ignore[no-any-return]
        if len(found := _called([folded(wanted)], names)) != 1:
            raise UserError(
                f"{name} has no one column {wanted}, for data.{key}. It has {[n[:30] for n in names[:20]]}."
            )
        return found[0]

    def usual(role: str, key: str, ranks: Iterable[Sequence[str]], free: list[str]) -> str | None:
        found = next(filter(None, (_called(rank, free) for rank in ranks)), [])
        if len(found) > 1:
            raise unclear(role, key, found)
        return found[0] if found else None

    text, pair, label = given("text"), given("pair"), given("label") if labelled else None
    if numbered and not text:
        text, label = _by_content(rows, names) or (None, label)
    if not text and not pair:
        pairs = ([_called([part], [n for n in names if n != label]) for part in parts] for parts in _PAIRS)
        text, pair = next(((first[0], second[0]) for first, second in pairs if first and second), (None, None))
    text = text or usual("text", "text", _TEXTS, [n for n in names if n not in (pair, label)])
    if labelled and not label:
        # Only beside a context is an answer more likely the label than a category is.
        ranks = _LABELS if pair else (_LABELS[0], _LABELS[1] + _LABELS[2], AMOUNTS)
        label = usual("label", "label", ranks, [n for n in names if n not in (text, pair)])
    # By elimination, where one role and one column are left.
    rest = [n for n in names if n not in (text, pair, label) and not is_id(n)]
    if not text:
        if len(rest) != 1 or numbered or (labelled and not label):
            raise unclear("text", "text", names)
        text = rest[0]
    elif labelled and not label:
        if len(rest) != 1:
            raise unclear("label", "label", names)
        label = rest[0]
    return Columns(text, pair, label if labelled else None)


def _called(wanted: Sequence[str], names: list[str]) -> list[str]:
    return [name for name in names if folded(name) in wanted]


def _by_content(rows: list[Row], names: list[str]) -> tuple[str, str] | None:
    """Of two columns without a header, the label is the one that repeats, first line included."""
    columns = {name: [row.cells[name] for row in rows] for name in names}
    repeating = [name for name, cells in columns.items() if cells[0] in cells[1:] and 2 * len(set(cells)) <= len(cells)]
    if len(names) != 2 or len(repeating) != 1:
        return None
    return next(name for name in names if name not in repeating), repeating[0]
