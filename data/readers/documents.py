"""Read documents from any input, and keep count of what was taken as one, was empty or was skipped."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Self

from pydantic import BaseModel

from ...common.errors import UserError
from ..settings import Source
from .formats import PLAIN_TEXT, read_records
from .inputs import File, HubShard, Input
from .records import MAX_DOCUMENT_CHARACTERS, TOO_LONG, Fault, FilePath, Record, Request, without_surrogates
from .remote import on_disk, without_secrets
from .text_fields import TEXT_COLUMNS, text_column, texts_in
from .text_files import EACH_RECORD, read_text_file

FAULTS_SHOWN = 5
_NO_DOCUMENTS = "nothing, as no text field could be read. Name such a file to see why"
_SETTINGS_BYTES = 2**20  # among text files, a smaller file without text is taken for settings or test data


class ReadCounts(BaseModel):
    empty: int = 0
    skipped: int = 0
    faults: list[str] = []  # the messages of the first few skipped documents
    units: dict[str, tuple[int, str]] = {}  # for each thing taken as a document: in how many files, and the first

    def add(self, other: Self) -> None:
        self.empty += other.empty
        self.skipped += other.skipped
        self.faults = (self.faults + other.faults)[:FAULTS_SHOWN]
        for unit, (files, first) in other.units.items():
            earlier, first = self.units.get(unit, (0, first))
            self.units[unit] = earlier + files, first

    def describe_units(self) -> list[str]:
        """Say what was taken as a document, unless every input simply had records."""
        return [
            f"Taken as a document in {first if files == 1 else f'{files:,} files, such as {first}'}: {unit}."
            for unit, (files, first) in self.units.items()
            if set(self.units) != {EACH_RECORD}
        ]


def read_documents(inputs: Iterable[Input], source: Source, read_counts: ReadCounts) -> Iterator[str]:
    """Yield every document that is not empty, in order."""
    for found in inputs:
        for index, (location, fields, _) in enumerate(_records(found, source, read_counts)):
            for text in texts_in(fields, source.text_field, is_first=index == 0):
                if isinstance(text, Fault) or len(text) > MAX_DOCUMENT_CHARACTERS:
                    name = found.name if isinstance(found, HubShard) else found.path
                    fault = f"{name}, {location}: {text.problem if isinstance(text, Fault) else TOO_LONG}"
                    if not source.skip_bad:
                        raise UserError(f"{fault} --skip-bad skips such documents, and counts them.")
                    read_counts.add(ReadCounts(skipped=1, faults=[fault]))
                elif text := _trimmed(text):
                    yield without_surrogates(text).replace("\r\n", "\n")
                else:
                    read_counts.empty += 1


def no_text(source: Source, read_counts: ReadCounts) -> UserError:
    faults = read_counts.faults
    why = f"Every document was skipped, beginning with {faults[0]}" if faults else "Name files that contain text."
    names = (without_secrets(str(name)) for name in source.inputs)
    return UserError(f"There is no text in {', '.join(names)}. {why}")


def _trimmed(text: str) -> str:
    """Strip the text, except for the indentation of the first of several indented lines, which matters in code."""
    stripped = text.strip()
    if len(stripped) == len(text) or not ("\n  " in stripped or "\n\t" in stripped):
        return stripped
    return text[: len(text) - len(text.lstrip())].rpartition("\n")[2] + stripped


def _records(found: Input, source: Source, read_counts: ReadCounts) -> Iterator[Record]:
    if isinstance(found, HubShard):
        try:
            yield from (Record(f"row {number}", row) for number, row in enumerate(found.rows, start=1))
        except Exception as error:  # the Hub's client and each format's library raise their own types
            raise UserError(f"Reading {found.name} failed: {error}. Rerun the command to resume.") from error
        return
    with on_disk(found.path) as path:
        unit, records = _file_records(path, found, source)
        read_counts.add(ReadCounts(units={unit: (1, str(path))}))
        yield from records


def _file_records(path: FilePath, file: File, source: Source) -> tuple[str, Iterator[Record]]:
    field = source.text_field
    names = [field.strip().lower()] if field else TEXT_COLUMNS
    request = Request(source.encoding, lambda name: name.lower() in names, partial(text_column, field), source.split)
    if file.format in PLAIN_TEXT:
        return read_text_file(path, file, source.text_unit, request)
    if file.format == "html":
        return "the main text of the page", read_records(path, file.format, request)
    if file.is_stray and file.size < _SETTINGS_BYTES and not _has_text(path, file, request, field):
        return _NO_DOCUMENTS, iter(())
    return EACH_RECORD, read_records(path, file.format, request)


def _has_text(path: FilePath, file: File, request: Request, field: str | None) -> bool:
    try:
        records = read_records(path, file.format, request)
        return any(text and isinstance(text, str) for record in records for text in texts_in(record.fields, field))
    except UserError:
        return False
