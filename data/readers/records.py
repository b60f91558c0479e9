"""Code shared by the readers of all formats: records, faults, size limits and text decoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa

from ...common.errors import UserError

MAX_DOCUMENT_CHARACTERS = 10_000_000
MAX_LINE_CHARACTERS = 6 * MAX_DOCUMENT_CHARACTERS  # JSON may spell a character as \uXXXX
MAX_WHOLE_FILE = 2**30  # in bytes or characters, for files that must be read into memory at once
TOO_LONG = f"a document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. Split it into several."

_SURROGATE = re.compile("[\ud800-\udfff]")
_UTF_16 = re.compile("\x00[^\x00]\x00[^\x00]\x00")
COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys((".zst", ".zstd"), lambda path: pa.input_stream(path, compression="zstd")),
}


class Fault(NamedTuple):
    """A placeholder for a record that cannot be read."""

    problem: str


BLANK_ROW = object()  # the fields of a table row that holds no data


class Record(NamedTuple):
    location: str  # such as "line 7", for messages and predictions
    fields: Any  # a dict of values by column, a string, BLANK_ROW or a Fault
    classes: Mapping[str, list[str]] = {}  # the names of the classes, for each column that stores them as numbers


class Request(NamedTuple):
    """Tells a reader how to decode a file and which columns to read."""

    encoding: str
    is_name: Callable[[str], bool]  # recognises column names, which is how a table's header is found
    only_column: Callable[[list[str]], str | Fault] | None = None  # picks one of the names; None reads all columns

    def columns(self, names: list[str], where: object) -> list[str]:
        column = self.only_column(names) if self.only_column else None
        if isinstance(column, Fault):
            raise UserError(f"{where}: {column.problem}")
        return names if column is None else [column]


Lines = Iterator[tuple[int, str | Fault]]  # each line comes with its line number


def format_suffix(path: Path) -> str:
    """Return the file's suffix, ignoring any compression suffix: a.csv.gz gives .csv."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a text file, compressed or not. Undecodable bytes become surrogates, so that `fault_in` can locate them."""
    encoding = codec_name(encoding)
    opener = COMPRESSIONS.get(path.suffix.lower())
    raw = opener(path) if opener else path.open("rb")
    try:
        with io.TextIOWrapper(raw, "utf-8-sig" if encoding == "utf-8" else encoding, "surrogateescape") as file:
            yield file
    except UnicodeError as error:
        raise UserError(f"{path} is {_not_decoded(encoding)}") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        kind = f"a whole {path.suffix} file" if opener else "readable"
        raise UserError(f"{path} is not {kind} ({error}). Copy or compress it again.") from error


def read_lines(path: Path, encoding: str) -> Lines:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), start=1):
            yield number, (fault_in(line, encoding) or line) if len(line) < MAX_LINE_CHARACTERS else Fault(TOO_LONG)
            while len(line) == MAX_LINE_CHARACTERS and not line.endswith("\n"):
                line = file.readline(MAX_LINE_CHARACTERS)


@cache
def codec_name(name: str) -> str:
    """Check the name of an encoding, and return Python's own spelling of it."""
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # codecs also knows names that are not for text
    except LookupError as error:
        raise UserError(f"{name} is not a text encoding. Try gb18030, cp1252 or utf-16.") from error
    return codecs.lookup(name).name


def fault_in(text: str, encoding: str) -> Fault | None:
    if (not text.isascii() and _SURROGATE.search(text)) or ("\0" in text and _UTF_16.search(text)):
        return Fault(_not_decoded(encoding))
    return None


def _not_decoded(encoding: str) -> str:
    return (
        f"not {encoding.upper()} text. Name its encoding, such as gb18030 or cp1252, with "
        "--encoding (or, for a task file, data.encoding=NAME)."
    )


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which tokenizers reject. Truncated web text often ends in half an emoji."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
