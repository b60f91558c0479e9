"""Any task file as named cells, a row at a time. Which column means what is for columns.py."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..data.errors import UserError, suggestion
from ..data.inputs import HUB_PREFIX
from ..data.records import COMPRESSIONS, MAX_DOCUMENT_CHARACTERS, Fault, lines, open_text
from ..data.tables import HEADER_WITHIN_LINES, NO_SEPARATOR, SEPARATORS, table_rows
from .examples import OUTSIDE, marks_entities

MAX_FILE_CHARACTERS = 2**30
_COLA = ("source", "label", "judgement", "sentence")  # GLUE's one file without a header
_SNIFFED_LINES = 200
_CONLL_HEADER = re.compile(r"(\w+\s+)?(words?|tokens?)\s+(tags?|labels?|ner|ner_tags?)\s*", re.IGNORECASE)

Lines = list[tuple[int, str]]


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]
    classes: Mapping[str, list[str]] = {}  # for columns that were stored as numbers, their names in order


def read_rows(name: str, encoding: str, is_name: Callable[[str], bool], labelled: bool, split: str) -> list[Row]:
    """`is_name` knows the cells that make a line the header."""
    if name.startswith(HUB_PREFIX):
        return _hub(name, split)
    path = Path(name).expanduser()
    if not path.is_file():
        hint = suggestion(name, map(str, path.parent.glob("*")))
        raise UserError(
            f"{name} is a folder. Name a file in it." if path.is_dir() else f"There is no file {name}.{hint}"
        )
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods"):
        raise UserError(f"{name} is a workbook. Save its sheet as CSV in UTF-8.")
    _require_small(path, path.stat().st_size)
    if suffix == ".parquet":
        return _parquet(path)
    numbered = _lines(path, encoding)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json(path, numbered)
    if suffix.startswith(".conll") or (suffix != ".csv" and _looks_tagged(numbered)):
        return list(_conll(path, numbered, labelled))
    if suffix in (".csv", ".tsv") or labelled:
        return _table(path, numbered, is_name, "\t" if suffix == ".tsv" else None)
    return [Row(f"line {number}", {"text": line.rstrip("\n")}) for number, line in numbered if line.strip()]


def _require_small(path: Path, size: int) -> None:
    if size > MAX_FILE_CHARACTERS:
        raise UserError(f"{path} is over the limit of 1 GiB for a task file, which is read whole. Split it.")


def _lines(path: Path, encoding: str) -> Lines:
    numbered, size = [], 0
    try:
        with open_text(path, encoding) as file:
            for number, line in lines(file, encoding):
                if isinstance(line, Fault):
                    raise UserError(f"{path}, line {number}: {line.problem}")
                _require_small(path, size := size + len(line))
                numbered.append((number, line))
    except LookupError as error:
        raise UserError(f"data.encoding={encoding} is no text encoding. Try gb18030, cp1252 or utf-16.") from error
    return numbered


def _table(path: Path, numbered: Lines, is_name: Callable[[str], bool], usual: str | None) -> list[Row]:
    csv.field_size_limit(MAX_DOCUMENT_CHARACTERS + 1)
    top = [(number, line) for number, line in numbered[:HEADER_WITHIN_LINES] if line.strip(f"{SEPARATORS} \n")]
    if not top:
        return []
    header, separator, names = _header(top, is_name) or _no_header(top, usual)
    if repeated := [name for name in names if is_name(name) and names.count(name) > 1]:
        raise UserError(f"{path} has two columns called {repeated[0]}. Rename or remove one.")
    rows = []
    for number, cells in table_rows(iter(numbered[header:]), separator, len(names)):
        if isinstance(cells, Fault):
            raise UserError(f"{path}, line {number}: {cells.problem}")
        if "".join(cells[len(names) :]).strip():
            raise UserError(f"{path}, line {number}: {len(cells)} fields, and not {len(names)}. Check its quotes.")
        if "".join(cells).strip() and cells != names:  # joined files repeat their header
            rows.append(Row(f"line {number}", dict(zip(names, cells + [""] * len(names), strict=False))))
    return rows


def _cells(line: str, separator: str) -> list[str]:
    if separator == "\t":
        return [cell.strip().strip('"') for cell in line.split("\t")]
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))]


def _header(top: Lines, is_name: Callable[[str], bool]) -> tuple[int, str, list[str]] | None:
    """The first of the lines with the most names of columns. Above it may be a title, but no full row."""
    candidates = []
    for separator in (NO_SEPARATOR, *SEPARATORS):
        rows = [_cells(line, separator) for _, line in top]
        for index, names in enumerate(rows):
            known, filled = [place for place, name in enumerate(names) if is_name(name)], sum(map(bool, names))
            if not known or (filled > 1 and any(sum(map(bool, row)) >= filled for row in rows[:index])):
                continue
            # A label may be called "question" too, but then it comes again.
            if len(known) > 1 or not any(row[known[0] :][:1] == [names[known[0]]] and row != names for row in rows):
                named = [name or f"unnamed {place}" for place, name in enumerate(names, start=1)]
                candidates.append(((-len(known), index, -len(names)), (top[index][0], separator, named)))
    return min(candidates, key=itemgetter(0))[1] if candidates else None


def _no_header(top: Lines, usual: str | None) -> tuple[int, str, list[str]]:
    """Columns get numbers for names."""
    separator = usual or max(SEPARATORS, key=lambda one: sum(len(_cells(line, one)) > 1 for _, line in top))
    rows = [_cells(line, separator) for _, line in top]
    if all(len(row) == len(_COLA) and row[1] in ("0", "1") and not row[2].strip("*?") for row in rows):
        return 0, separator, list(_COLA)
    return 0, separator, [str(number) for number in range(1, len(rows[0]) + 1)]


def _looks_tagged(numbered: Lines) -> bool:
    """It has the tags of entities, or blocks of lines that are each a word and a tag."""
    top = [_fields(line) for _, line in numbered[:_SNIFFED_LINES] if not _is_remark(line)]
    rows = [row for row in top if row][1:]  # the first may be a header
    tags, breaks = {row[-1] for row in rows}, sum(bool(after and not row) for row, after in pairwise(top))
    in_blocks = len({*map(len, rows)}) == 1 and 0 < breaks <= len(rows) / 2 and len(tags) <= len(rows) / 2
    has_phrases = any(" " in field.strip() for row in rows for field in row)
    of_entities = OUTSIDE in tags and marks_entities(tags) and not any(" " in tag for tag in tags)
    return all(len(row) > 1 for row in rows) and (of_entities or (in_blocks and not has_phrases))


def _fields(line: str) -> list[str]:
    """Where each character is a word, a word may be a space."""
    line = line.rstrip()
    return [field.strip() or " " for field in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)


def _is_remark(line: str) -> bool:
    return bool(re.match(r"-DOCSTART-|# [\w. ]*\w ?[=:] ", line))


def _conll(path: Path, numbered: Lines, labelled: bool) -> Iterator[Row]:
    """The word comes first, or after its number, and the tag last."""
    if path.suffix.lower() == ".conllu":
        raise UserError(f"{path} has several columns of tags. Keep the words and one of them: cut -f2,4 FILE >x.conll")
    sentences: list[list[tuple[int, list[str]]]] = [[]]
    for number, line in numbered:
        if not (fields := _fields(line)):
            sentences.append([])
        elif not _is_remark(line) and (sentences[-1] or not _CONLL_HEADER.fullmatch(line)):
            if len(fields) < 2 and labelled:
                raise UserError(f"{path}, line {number}: a word without a tag. Each line needs both.")
            sentences[-1].append((number, fields))
    sentences = list(filter(None, sentences))
    numbers = [len(row) > 2 and row[0].isdecimal() for sentence in sentences for _, row in sentence]
    counted = 2 * sum(numbers) > len(numbers)
    for sentence in sentences:
        cells = {
            "tokens": [row[counted and len(row) > 2] for _, row in sentence],
            "tags": [row[-1] for _, row in sentence],
        }
        yield Row(f"line {sentence[0][0]}", cells)


def _json(path: Path, numbered: Lines) -> list[Row]:
    written = [(number, line) for number, line in numbered if line.strip()]

    def parsed(text: str, first_line: int) -> Any:
        try:
            return json.loads(text, strict=False)
        except (RecursionError, ValueError) as error:
            line = first_line + getattr(error, "lineno", 1) - 1
            raise UserError(f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}).") from error

    if len(written) > 1 and written[0][1].lstrip().startswith("{") and written[0][1].rstrip().endswith("}"):
        records = [(f"line {number}", parsed(line.rstrip(), number)) for number, line in written]
    else:
        whole = parsed("".join(line for _, line in numbered), 1) if written else []
        records = [(f"record {number}", record) for number, record in enumerate(_records_in(whole), start=1)]
    try:
        return [row for place, record in records for row in _unfolded(place, record)]
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path} holds neither objects, one for each row, nor SQuAD's layout ({error!r}).") from error


def _records_in(whole: Any) -> list[Any]:
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    lists = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1 and "answers" not in whole:
        return lists[0]
    if whole and all(isinstance(column, dict) for column in whole.values()):  # as pandas writes a table
        return [{name: column.get(key) for name, column in whole.items()} for key in next(iter(whole.values()))]
    return [whole]


def _unfolded(place: str, record: Any) -> Iterator[Row]:
    if isinstance(record, str):
        yield Row(place, {"text": record})
    elif "paragraphs" not in record.keys():  # noqa: SIM118 (only an object will do)
        yield Row(place, record)
    else:
        for paragraph in record["paragraphs"]:
            for question in paragraph["qas"]:
                cells = {"context": paragraph["context"], **question}
                yield Row(f"question {question['id']}" if "id" in question else place, cells)


def _parquet(path: Path) -> list[Row]:
    try:
        file = pq.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        _require_small(path, sum(group.total_byte_size for group in groups))
        return _named(file.read())
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from error


def _hub(name: str, split: str) -> list[Row]:
    import datasets

    repository, _, config = name.removeprefix(HUB_PREFIX).partition(":")
    try:
        return _named(datasets.load_dataset(repository, config or None, split=split).data.table)
    except Exception as error:  # the Hub's client and each format's library have their own
        raise UserError(f"Cannot open the split {split} of {name}: {' '.join(str(error).split())[:400]}") from error


def _named(table: pa.Table) -> list[Row]:
    """`datasets` stores labels as numbers, and their names beside them."""
    import datasets

    records, classes = table.to_pylist(), {}
    for column, feature in datasets.Features.from_arrow_schema(table.schema).items():
        if names := getattr(getattr(feature, "feature", feature), "names", None):
            classes[column], spelled = names, dict(enumerate(names))
            for record in records:
                value = record[column]
                record[column] = list(map(spelled.get, value)) if isinstance(value, list) else spelled.get(value)
    return [Row(f"row {number}", record, classes) for number, record in enumerate(records, start=1)]
