"""Find out which columns of a table hold the texts and the label."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ...common.errors import UserError
from ...data.readers.records import Record
from ...data.readers.text_fields import TEXT_COLUMNS
from ..kinds import KIND_NAMES, get_kind
from ..settings import FileSettings

_PAIRS = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "text", "question", "query", "句子")),
    *(("texta", "textb"), ("sentencea", "sentenceb"), ("text", "textpair"), ("premise", "hypothesis")),
    *(("question", "context"), ("question", "sentence"), ("question", "passage"), ("1string", "2string")),
)
_TEXTS = (("text",), ("tokens", "words"), (*TEXT_COLUMNS, "query", "question", "review", "message", "comment", "tweet"))
_LABELS = ("label", "labels", "goldlabel", "标签")  # each kind of task adds its own names
TOTALS = ("total", "totals", "sum", "average", "mean", "合计", "总计")
_ID = re.compile(r"(.*[\W_])?id|idx|index|guid|uid|no\.?|unnamed.*|__index_level_\d+__", re.IGNORECASE)


class Columns(NamedTuple):
    text: str
    pair: str | None
    label: str | None


class Table(NamedTuple):
    """A task file with labels, before it is read as any kind of task."""

    name: str
    rows: list[Record]
    columns: Columns

    @property
    def label(self) -> str:
        return self.columns.label or ""

    def labels(self) -> list[Any]:
        return [value for row in self.rows if (value := row.fields.get(self.label)) is not None and str(value).strip()]


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def name_matcher(settings: FileSettings) -> Callable[[str], bool]:
    """Return a test for header cells. If the text's column is given by number, the file has no header."""
    given = (folded(name) for name in (settings.text, settings.pair, settings.label) if name and not name.isdecimal())
    known = set() if (settings.text or "").isdecimal() else {*chain(*_PAIRS, *_TEXTS, *_label_ranks(False), given)}
    return lambda cell: len(cell) < 100 and not cell.endswith(("?", "!", ".")) and folded(cell) in known


def _label_ranks(has_pair: bool) -> list[Sequence[str]]:
    """Return groups of usual names for the label column, likeliest first. With two texts, span labels come early."""
    kinds = list(map(get_kind, KIND_NAMES))
    spans = [name for kind in kinds if has_pair and kind.per_token for name in kind.label_columns]
    fallbacks = [name for kind in kinds for name in kind.fallback_columns]
    return [_LABELS, spans, [name for kind in kinds for name in kind.label_columns], fallbacks]


def find_columns(name: str, rows: list[Record], settings: FileSettings, labelled: bool) -> Columns:
    names = list(dict.fromkeys(column for row in rows for column in row.fields))
    numbered = all(map(str.isdecimal, names))

    def unclear(role: str, key: str, among: Sequence[str]) -> UserError:
        shown = [str(rows[0].fields.get(column) if numbered else column)[:30] for column in among[:20]]
        advice = f"data.{key}=NAME" + (f", or, if the file has no header, data.{key}=NUMBER" if numbered else "")
        return UserError(f"In {name}, cannot tell the {role} among the columns {shown}. Name it with {advice}.")

    def given(key: str) -> str | None:
        wanted = getattr(settings, key)
        if wanted is None or wanted in names:
            return wanted  # type: ignore[no-any-return]
        if len(found := _named([folded(wanted)], names)) != 1:
            shown = [column[:30] for column in names[:20]]
            raise UserError(f"data.{key}={wanted} must match exactly one column of {name}, which has {shown}.")
        return found[0]

    def usual(role: str, key: str, ranks: Iterable[Sequence[str]], free: list[str]) -> str | None:
        found = next(filter(None, (_named(rank, free) for rank in ranks)), [])
        if len(found) > 1:
            raise unclear(role, key, found)
        return found[0] if found else None

    text, pair, label = given("text"), given("pair"), given("label") if labelled else None
    if numbered and not text and label and len(names) == 2:
        text = next(other for other in names if other != label)
    elif numbered and not text:
        text, label = _guess_from_content(rows, names) or (None, label)
    if not text and not pair:
        pairs = ([_named([part], [n for n in names if n != label]) for part in parts] for parts in _PAIRS)
        text, pair = next(((first[0], second[0]) for first, second in pairs if first and second), (None, None))
    text = text or usual("text", "text", _TEXTS, [n for n in names if n not in (pair, label)])
    if labelled and not label:
        label = usual("label", "label", _label_ranks(bool(pair)), [n for n in names if n not in (text, pair)])
    # If only one role and one column are left, they belong together.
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


def _named(wanted: Sequence[str], names: list[str]) -> list[str]:
    return [name for name in names if folded(name) in wanted]


def _guess_from_content(rows: list[Record], names: list[str]) -> tuple[str, str] | None:
    """Tell text from label in two columns without a header: labels repeat, including the one on the first line."""
    columns = {name: [row.fields[name] for row in rows] for name in names}
    repeating = [name for name, cells in columns.items() if cells[0] in cells[1:] and 2 * len(set(cells)) <= len(cells)]
    if len(names) != 2 or len(repeating) != 1:
        return None
    return next(name for name in names if name not in repeating), repeating[0]
