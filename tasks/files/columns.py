"""Find out which columns of a table hold the texts and the label."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, product
from typing import Any, NamedTuple

from ...common.errors import UserError
from ...data.readers.records import Record
from ...data.readers.text_fields import TEXT_COLUMNS
from ..kinds import KIND_NAMES, get_kind
from ..settings import FileSettings
from .cells import is_empty, is_placeholder

_PAIRS = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "text", "question", "query", "句子")),
    *(("texta", "textb"), ("sentencea", "sentenceb"), ("text", "textpair"), ("premise", "hypothesis")),
    *(("question", "context"), ("question", "sentence"), ("question", "passage"), ("1string", "2string")),
    *product(("query", "question", "anchor"), ("passage", "document", "positive")),
)
# These are a pair only for a model that matches a query with a text. Otherwise the second may be anything.
_LOOSE_PAIRS = (
    *product(("query", "question", "anchor"), (*TEXT_COLUMNS, "answer", "response", "context", "doc", "pos")),
)
_TEXTS = (("text",), ("tokens", "words"), (*TEXT_COLUMNS, "query", "question", "review", "message", "comment", "tweet"))
_LABELS = ("label", "labels", "goldlabel", "标签")  # each kind of task adds its own names
_POSITIVES, _NEGATIVES = ("positive",), ("negative", "neg", "hardneg", "hardnegative")
TOTALS = ("total", "totals", "sum", "average", "mean", "合计", "总计")
_ID = re.compile(r"(.*[\W_])?id|idx|index|guid|uid|no\.?|unnamed.*|__index_level_\d+__", re.IGNORECASE)


class Columns(NamedTuple):
    text: str
    pair: str | None
    label: str | None
    negative: str | None = None


class Expected(NamedTuple):
    """What a model knows about its inputs."""

    columns: Mapping[str, str] = {}  # those that it was trained on, by role
    pairs: bool | None = False  # whether it takes two texts, or None if it may
    matches_texts: bool = False  # it is, or may well be, a reranker or an embedder
    reads_times: bool = False  # it resolves dates, and so needs the time of each row


class UnclearLabel(UserError):
    pass


class Table(NamedTuple):
    """A task file with labels, before it is read as any kind of task."""

    name: str
    rows: list[Record]
    columns: Columns

    @property
    def label(self) -> str:
        return self.columns.label or ""

    def labels(self) -> list[Any]:
        values = (row.fields.get(self.label) for row in self.rows)
        return [value for value in values if not is_empty(value) and not is_placeholder(value)]


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def is_label_name(name: str) -> bool:
    return any(folded(name) in rank for rank in _label_ranks(False))


def name_matcher(settings: FileSettings, expected: Expected) -> Callable[[str], bool]:
    """Return a test for header cells. If the text's column is given by number, the file has no header."""
    named: tuple[str | None, ...] = (
        settings.text,
        settings.pair,
        settings.label,
        settings.negative,
        *expected.columns.values(),
    )
    named += (settings.slots, *(get_kind(settings.task).header_names if settings.task else ()))
    given = (folded(name) for name in named if name and not name.isdecimal())
    # Alone, "positive" is far more often a label in the first row than the name of a column.
    usual = {*chain(*_PAIRS, *_TEXTS, *_label_ranks(False))} - {*_POSITIVES}
    known = set() if (settings.text or "").isdecimal() else {*usual, *given}
    return lambda cell: len(cell) < 100 and not cell.endswith(("?", "!", ".")) and folded(cell) in known


def _label_ranks(has_pair: bool, with_spans: bool = True) -> list[Sequence[str]]:
    """Return groups of usual names for the label column, likeliest first. With two texts, span labels come early."""
    kinds = [kind for kind in map(get_kind, KIND_NAMES) if with_spans or not kind.per_token]
    spans = [name for kind in kinds if has_pair and kind.per_token for name in kind.label_columns]
    fallbacks = [name for kind in kinds for name in kind.fallback_columns]
    return [_LABELS, spans, [name for kind in kinds for name in kind.label_columns], fallbacks]


def find_columns(name: str, rows: list[Record], settings: FileSettings, labelled: bool, expected: Expected) -> Columns:
    """Settings come first, then the columns that the model was trained on, then usual names, then what is left."""
    finder, embeds = _Finder(name, rows, settings), bool(settings.task and get_kind(settings.task).embeds)
    text, pair, label = finder.given("text"), finder.given("pair"), finder.given("label") if labelled else None
    if finder.numbered and not text:
        text, label = finder.guess_without_header(label)

    remembered = {role: finder.one(column) for role, column in expected.columns.items()}
    if not text and not pair and remembered.get("text") and remembered.get("pair", True):
        text, pair = remembered["text"], remembered.get("pair")
    if labelled and not label and remembered.get("label") not in (text, pair):
        label = remembered.get("label")

    if not pair and (not text or expected.pairs is not False):
        names = (*_PAIRS, *_LOOSE_PAIRS) if expected.matches_texts or (embeds and labelled) else _PAIRS
        text, pair = finder.usual_pair(names, text, label) or (text, None)
    if expected.pairs and not text and not pair:
        text, pair = finder.only_two_texts(label) or (None, None)
    text, negative = text or finder.usual("text", _TEXTS, (pair, label)), None
    embeds = labelled and (embeds or (not settings.task and folded(pair or "") in _POSITIVES))
    if embeds:
        named = finder.given("negative") or remembered.get("negative")
        negative = named or finder.usual("negative", [_NEGATIVES], (text, pair, label))
    if labelled and not label:
        label = finder.usual("label", _label_ranks(bool(pair), with_spans=not embeds), (text, pair))

    # If only one role and one column are left, they belong together.
    rest = [column for column in finder.names if column not in (text, pair, label, negative) and not is_id(column)]
    if not text:
        if len(rest) != 1 or finder.numbered or (labelled and not label and not (embeds and pair)):
            raise UserError(finder.unclear("text", finder.names))
        text = rest.pop()
    if not pair and len(rest) == 1 and (expected.pairs or (embeds and not label and not finder.repeats(rest[0]))):
        pair = rest.pop()
    if labelled and not label and not (embeds and pair):
        if len(rest) != 1:
            raise UnclearLabel(finder.unclear("label", finder.names))
        label = rest[0]
    return Columns(text, pair, label if labelled else None, negative)


def usual_column(
    name: str,
    rows: list[Record],
    settings: FileSettings,
    role: str,
    ranks: Iterable[Sequence[str]],
    taken: Sequence[str | None] = (),
) -> str | None:
    """Return the column that the setting `role` names, or else the one with a usual name, likeliest group first."""
    finder = _Finder(name, rows, settings)
    given = finder.given(role) if role in FileSettings.model_fields else None
    return given or finder.usual(role, ([*map(folded, rank)] for rank in ranks), taken)


class _Finder:
    def __init__(self, name: str, rows: list[Record], settings: FileSettings) -> None:
        self._name, self._rows, self._settings = name, rows, settings
        self.names = list(dict.fromkeys(column for row in rows for column in row.fields))
        self.numbered = all(map(str.isdecimal, self.names))

    def unclear(self, role: str, among: Sequence[str]) -> str:
        shown = [str(self._rows[0].fields.get(column) if self.numbered else column)[:30] for column in among[:20]]
        advice = f"data.{role}=NAME" + (f", or, if the file has no header, data.{role}=NUMBER" if self.numbered else "")
        second = " For a pair of texts, name the second with data.pair." * (role == "text")
        return f"In {self._name}, cannot tell the {role} among the columns {shown}. Name it with {advice}.{second}"

    def one(self, wanted: str) -> str | None:
        found = [wanted] if wanted in self.names else self._named([folded(wanted)], ())
        return found[0] if len(found) == 1 else None

    def given(self, role: str) -> str | None:
        wanted = getattr(self._settings, role)
        if wanted is not None and self.one(wanted) is None:
            shown = [column[:30] for column in self.names[:20]]
            raise UserError(f"data.{role}={wanted} must match exactly one column of {self._name}, which has {shown}.")
        return None if wanted is None else self.one(wanted)

    def usual(self, role: str, ranks: Iterable[Sequence[str]], taken: Sequence[str | None]) -> str | None:
        found = next(filter(None, (self._named(rank, taken) for rank in ranks)), [])
        if len(found) > 1:
            raise UserError(self.unclear(role, found))
        return found[0] if found else None

    def usual_pair(
        self, pairs: Iterable[tuple[str, str]], text: str | None, label: str | None
    ) -> tuple[str, str] | None:
        """Find two columns with the names of a pair, of which the first is `text` if that is known."""
        for parts in pairs:
            first, second = (self._named([part], [label]) for part in parts)
            # Beside a question, a column of 0 and 1 that is called "positive" is its label.
            if (
                first
                and second
                and text in (None, first[0])
                and not (parts[1] in _POSITIVES and self._is_flag(second[0]))
            ):
                return first[0], second[0]
        return None

    def only_two_texts(self, label: str | None) -> tuple[str, str] | None:
        free = [
            name for name in self.names if name != label and not is_id(name) and folded(name) not in (*_LABELS, "score")
        ]
        return (free[0], free[1]) if len(free) == 2 and not self.numbered else None

    def repeats(self, name: str) -> bool:
        cells = [str(row.fields.get(name)) for row in self._rows]
        return 2 * len(set(cells)) <= len(cells)

    def guess_without_header(self, label: str | None) -> tuple[str | None, str | None]:
        """Tell text from label: labels repeat, including the one on the first line. A column of ids is neither."""
        columns = {name: [row.fields[name] for row in self._rows] for name in self.names}
        columns = {name: cells for name, cells in columns.items() if not all(map(is_empty, cells))}
        labels = [label] if label else [n for n, cells in columns.items() if cells[0] in cells[1:] and self.repeats(n)]
        texts = [name for name in columns if name not in labels]
        if len(self.names) > 2:
            texts = [name for name in texts if not all(re.fullmatch(r"[!-~]*", str(cell)) for cell in columns[name])]
        return (texts[0], labels[0]) if len(texts) == len(labels) == 1 else (None, label)

    def _is_flag(self, name: str) -> bool:
        return {str(row.fields.get(name)).lower() for row in self._rows} <= {"0", "1", "true", "false", "yes", "no"}

    def _named(self, wanted: Sequence[str], taken: Sequence[str | None]) -> list[str]:
        return [name for name in self.names if folded(name) in wanted and name not in taken]
