"""Read a task file as rows of named cells. columns.py decides what each column means."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...common.errors import UserError, suggestion
from ...common.files import local_path
from ...data.readers.arrow import arrow_records, open_data_set
from ...data.readers.formats import FORMATS, PLAIN_TEXT, read_records
from ...data.readers.records import BLANK_ROW, MAX_WHOLE_FILE, Fault, FilePath, Record, Request, format_suffix
from ...data.readers.remote import is_remote, list_remote, on_disk, without_secrets
from ...data.readers.tables import is_saved_sheet
from ...data.settings import HUB_PREFIX
from .conll import looks_like_conll, read_conll
from .dialogues import nested_turns
from .slot_files import TEXTS, is_slot_folder, read_slot_folder


def read_rows(name: str, request: Request, labelled: bool, split: str) -> list[Record]:
    """Read all rows into memory. `split` applies only to a Hub data set."""
    return list(stream_rows(name, request, labelled, split, whole=True))


def stream_rows(name: str, request: Request, labelled: bool, split: str, whole: bool = False) -> Iterator[Record]:
    """With `whole`, the caller keeps all rows, so the size of a file is limited."""
    if name.startswith(HUB_PREFIX):
        records = arrow_records(open_data_set(name, split, streaming=False).data.table.to_batches(), request, name)
    else:
        records = _file_records(name, request, labelled, whole)
    name = without_secrets(name)
    try:
        yield from (row for record in _checked(name, records) for row in _rows_in(record, request))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{name} holds neither objects, one for each row, nor a layout such as SQuAD's ({error!r})."
        ) from error


def _file_records(name: str, request: Request, labelled: bool, whole: bool) -> Iterator[Record]:
    found = list_remote(name) if is_remote(name) else local_path(name).expanduser()
    if isinstance(found, Path) and is_slot_folder(folder := found.parent if found.name == TEXTS else found):
        yield from _limited(folder, read_slot_folder(folder, request.encoding, labelled))
        return
    if isinstance(found, list) or (isinstance(found, Path) and found.is_dir()):
        raise UserError(f"{without_secrets(name)} is a folder. Name a file in it, or a folder that holds {TEXTS}.")
    if isinstance(found, Path) and not found.is_file():
        raise UserError(f"There is no file {found}.{suggestion(str(found), map(str, found.parent.glob('*')))}")
    if whole:
        _require_small(found, found.stat().st_size if isinstance(found, Path) else found.size or 0)
    with on_disk(found) as path:
        records = _records_at(path, request, labelled)
        yield from _limited(path, records) if whole else records


def _records_at(path: FilePath, request: Request, labelled: bool) -> Iterator[Record]:
    suffix = format_suffix(path)
    file_format = FORMATS.get(suffix, "text")
    is_text = file_format in PLAIN_TEXT
    if suffix.startswith(".conll") or ((is_text or file_format == "tsv") and looks_like_conll(path, request.encoding)):
        lines = _limited(path, _checked(path, read_records(path, "text", request)))
        return read_conll(path, enumerate((line.fields for line in lines), start=1), labelled)
    if is_text and not labelled and not is_saved_sheet(path, request):
        lines = _checked(path, read_records(path, "text", request))
        return (line._replace(fields=line.fields.rstrip("\n")) for line in lines if line.fields.strip())
    return read_records(path, "csv" if is_text else file_format, request)


def _limited(name: object, records: Iterable[Record]) -> Iterator[Record]:
    """A compressed file shows its size only as it is read."""
    size = 0
    for record in records:
        values = record.fields.values() if isinstance(record.fields, dict) else [record.fields]
        _require_small(name, size := size + sum(len(str(value)) for value in values))
        yield record


def _checked(name: object, records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if isinstance(record.fields, Fault):
            raise UserError(f"{name}, {record.location}: {record.fields.problem}")
        if record.fields is None:
            raise UserError(f"{name}, {record.location}: null is not a row. Remove it.")
        if record.fields is not BLANK_ROW:
            yield record


def _require_small(name: object, size: int) -> None:
    if size > MAX_WHOLE_FILE:
        raise UserError(f"{name} is over the limit of 1 GiB for a task file, which is read whole. Split it.")


def _rows_in(record: Record, request: Request) -> Iterator[Record]:
    location, fields, classes = record
    if isinstance(fields, str):
        yield Record(location, {"text": fields})
    elif _is_squad_article(fields):
        for paragraph in fields["paragraphs"]:
            for question in paragraph["qas"]:
                cells = {"context": paragraph["context"], **question}
                yield Record(f"question {question['id']}" if "id" in question else location, cells)
    elif turns := nested_turns(record, request):
        yield from turns
    else:
        named = {column: _class_name(fields[column], names) for column, names in classes.items()}
        yield Record(location, fields | named, classes)


def _is_squad_article(fields: dict[str, Any]) -> bool:
    paragraphs = fields.get("paragraphs")
    return isinstance(paragraphs, list) and all(isinstance(one, dict) and "qas" in one for one in paragraphs)


def _class_name(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_class_name(one, names) for one in value]
    return names[value] if value in range(len(names)) else None
