"""Turn a task file into examples. No row is dropped unasked: one that cannot be used is an error."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from ...common.console import listed, warn
from ...common.errors import UserError
from ...data.readers.records import Record, Request
from ...data.readers.remote import without_secrets
from ..examples import Example, TaskFile
from ..kinds import KIND_NAMES, get_kind
from ..kinds.kind import RawTable
from ..settings import FileSettings
from .cells import read_words_or_inputs
from .columns import TOTALS, Columns, Expected, Table, UnclearLabel, find_columns, folded, is_id, name_matcher
from .lists import indicator_columns, is_unparsed_list, with_indicated_labels, with_lists
from .missing import without_missing_labels
from .rows import read_rows, stream_rows
from .times import with_times

_FIRST_ROWS = 1_000  # of a streamed file, from which its columns are chosen
_NOTHING_KNOWN = Expected()


def read_task(
    name: str, settings: FileSettings, labelled: bool = True, split: str = "train", expected: Expected = _NOTHING_KNOWN
) -> TaskFile:
    """Read a task file, and print which columns were used. `split` applies only to a Hub data set."""
    rows = read_rows(name, Request(settings.encoding, name_matcher(settings, expected)), labelled, split)
    name, rows, settings, *_ = _laid_out(RawTable(without_secrets(name), rows, settings, labelled, expected.columns))
    table, kind = _table(name, rows, settings, labelled, expected), None
    if labelled:
        kind, table = _kind_and_labelled_rows(table, settings)
    name, rows, columns = table
    id_column, reading = _id_column(rows[0]), kind or settings.task
    examples = [_example(name, row, columns, reading, id_column, labelled) for row in rows]
    if _has_a_character_on_each_line(examples):
        examples = list(map(_joined_characters, examples))
    if expected.reads_times:
        examples = with_times(table, examples, settings)
    empty = [row for row, one in zip(rows, examples, strict=True) if not (one.text + (one.pair or "")).strip()]
    if len(empty) == len(rows):
        raise UserError(f"In {name}, the column {columns.text} is empty. Name another with data.text=NAME.")
    if kind and empty and any(folded(str(cell)) in TOTALS for cell in empty[-1].fields.values()):
        raise UserError(f"{name}, {empty[-1].location}: a row of totals is not an example. Remove it.")
    roles = {role: column for role, column in (columns._asdict() | {"slots": settings.slots}).items() if column}
    chosen = ", ".join(f"{role}: {column}" for role, column in roles.items())
    warn(f"{name}: {len(examples):,} rows{f' for {kind}' if kind else ''} from {rows[0].location} ({chosen}).")
    if empty:
        warn(f"{len(empty):,} rows have no text, such as {empty[0].location}, and are kept.")
    examples = get_kind(kind).check_examples(table, examples) if kind else examples
    return TaskFile(kind, examples, rows[0].classes.get(table.label, ()), roles)


def stream_texts(name: str, settings: FileSettings, split: str, expected: Expected) -> Iterator[Example]:
    """Yield an example without a label for each row of a file of any size. The file must have one column of texts."""
    rows = stream_rows(name, Request(settings.encoding, name_matcher(settings, expected)), False, split)
    first = list(islice(rows, _FIRST_ROWS))
    name, _, columns = _table(without_secrets(name), first, settings, False, expected)
    if columns.pair:
        raise UserError(f"{name} has two texts. Choose one, with data.text={columns.text} or data.text={columns.pair}.")
    warn(f"{name}: reading from {first[0].location} (text: {columns.text}).")
    id_column = _id_column(first[0])
    return (_example(name, row, columns, None, id_column, False) for row in chain(first, rows))


def _laid_out(raw: RawTable) -> RawTable:
    if not raw.rows:
        return raw
    claiming = (
        kind for kind in KIND_NAMES if raw.labelled and not raw.settings.label and get_kind(kind).claims(raw.rows)
    )
    if not (kind := raw.settings.task or next(claiming, None)):
        return raw
    return get_kind(kind).layout(raw._replace(settings=raw.settings.model_copy(update={"task": kind})))


def _table(name: str, rows: list[Record], settings: FileSettings, labelled: bool, expected: Expected) -> Table:
    if not rows:
        raise UserError(f"{name} has no rows.")
    if labelled and (indicators := _indicators(name, rows, settings, expected)):
        settings = settings.model_copy(update={"label": " + ".join(indicators)})
        rows = with_indicated_labels(name, rows, indicators, str(settings.label))
    columns = find_columns(name, rows, settings, labelled, expected)
    rows = with_lists(rows, columns.text, of_words=True)
    return Table(name, with_lists(rows, columns.label) if columns.label else rows, columns)


def _indicators(name: str, rows: list[Record], settings: FileSettings, expected: Expected) -> list[str]:
    """Return the columns of 0 and 1 that hold one label each, if the file is clearly laid out so."""
    if settings.label or settings.task not in (None, "multilabel"):
        return []
    try:
        label = find_columns(name, rows, settings, True, expected).label
        if not settings.task or not indicator_columns(rows, [label or ""]):
            return []
    except UnclearLabel:
        pass
    texts = find_columns(name, rows, settings, False, expected)
    others = [column for column in rows[0].fields if column not in texts and not is_id(column)]
    indicators = indicator_columns(rows, others)
    if len(indicators) > 1 and indicators != others and not settings.task:
        raise UserError(
            f"In {name}, cannot tell the label among the columns {listed(others)}. Name it with data.label=NAME, or "
            f"give data.task=multilabel if each of {listed(indicators)} is a label."
        )
    return indicators if len(indicators) > 1 else []


def _kind_and_labelled_rows(table: Table, settings: FileSettings) -> tuple[str, Table]:
    kind = settings.task or next(kind for kind in KIND_NAMES if get_kind(kind).recognises(table))
    if table.columns.label and (get_kind(kind).class_prefix or not get_kind(kind).per_token):
        table = without_missing_labels(table, settings.missing, get_kind(kind).allows_no_label)
    return kind, table


def _id_column(row: Record) -> str | None:
    return next(filter(is_id, row.fields), None)


def _has_a_character_on_each_line(examples: list[Example]) -> bool:
    """Such a file gives a space its own line. ASCII letters without any, such as amino acids, count as words."""
    words = {word for example in examples if example.words for word in example.word_texts()}
    all_split = all(example.words is not None for example in examples)
    return all_split and {*map(len, words)} == {1} and any(word.isspace() or not word.isascii() for word in words)


def _joined_characters(example: Example) -> Example:
    characters = example.word_texts()
    return example.with_words(characters, example.tags, [""] * len(characters))


def _example(
    name: str, row: Record, columns: Columns, kind: str | None, id_column: str | None, labelled: bool
) -> Example:
    try:
        if missing := [column for column in columns if column and column not in row.fields]:
            raise ValueError(f"it has no {missing[0]}")
        if is_unparsed_list(row.fields.get(columns.label)):
            raise ValueError("its label is a list that is cut short or malformed, or the other rows have no lists")
        read = (
            (get_kind(kind).read_example if labelled else get_kind(kind).read_input) if kind else read_words_or_inputs
        )
        example = read(row, columns)
    except UserError as error:
        raise UserError(f"{name}, {row.location}: {error}") from error
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        problem = str(error) if type(error) is ValueError else f"not laid out as {kind} needs ({error!r})"
        raise UserError(f"{name}, {row.location}: {problem}. Fix or remove it.") from error
    return replace(example, id=None if id_column is None else str(row.fields.get(id_column, "")))
