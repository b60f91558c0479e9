"""Code shared by the readers of all formats: records, faults, size limits and text decoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import webencodings

from ...common.errors import UserError

MAX_DOCUMENT_CHARACTERS = 10_000_000
MAX_LINE_CHARACTERS = 6 * MAX_DOCUMENT_CHARACTERS  # JSON may spell a character as \uXXXX
MAX_WHOLE_FILE = 2**30  # in bytes or characters, for files that must be read into memory at once
TOO_LONG = f"a document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. Split it into several."
CHUNK_BYTES = 2**18

FilePath = PathLike[str]  # its str() names the file in messages, and is the URL for a downloaded copy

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
    split: str = "train"  # chooses among the sheets of a corpus's workbook

    def columns(self, names: list[str], where: object) -> list[str]:
        column = self.only_column(names) if self.only_column else None
        if isinstance(column, Fault):
            raise UserError(f"{where}: {column.problem}")
        return names if column is None else [column]


Lines = Iterator[tuple[int, str | Fault]]  # each line comes with its line number


def format_suffix(path: str | FilePath) -> str:
    """Return the file's suffix, ignoring any compression suffix: a.csv.gz gives .csv."""
    path = Path(path)
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def read_text(path: FilePath, encoding: str) -> Iterator[str]:
    """Yield the text of a file, compressed or not, in chunks. A byte-order mark wins over `encoding`.

    Undecodable bytes become surrogates, so that `fault_in` can locate them.
    """
    encoding, suffix = codec_name(encoding), Path(path).suffix.lower()
    stated = webencodings.Encoding(encoding, codecs.lookup(encoding))
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        with COMPRESSIONS[suffix](Path(path)) if suffix in COMPRESSIONS else Path(path).open("rb") as file:
            blocks = iter(partial(file.read, CHUNK_BYTES), b"")
            if encoding.startswith("utf-32"):  # its byte-order mark begins like that of UTF-16
                chunks = codecs.iterdecode(blocks, encoding, "surrogateescape")
            else:
                chunks, _ = webencodings.iter_decode(blocks, stated, "surrogateescape")
            yield from filter(None, map(newlines.decode, chunks))
            yield from filter(None, [newlines.decode("", final=True)])
    except UnicodeError as error:
        raise UserError(f"{path} is {_not_decoded(encoding)}") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        kind = f"a whole {suffix} file" if suffix in COMPRESSIONS else "readable"
        raise UserError(f"{path} is not {kind} ({error}). Copy or compress it again.") from error


def take_text(chunks: Iterator[str], characters: int) -> str:
    """Join the next chunks, until they have at least that many characters."""
    taken, size = [], 0
    while size < characters and (chunk := next(chunks, "")):
        taken.append(chunk)
        size += len(chunk)
    return "".join(taken)


def read_lines(path: FilePath, encoding: str) -> Lines:
    pieces: list[str] = []  # a line may span several chunks
    number, size = 1, 0
    for piece in chain(chain.from_iterable(map(io.StringIO, read_text(path, encoding))), [""]):
        if size < MAX_LINE_CHARACTERS:
            pieces.append(piece)
            if (size := size + len(piece)) >= MAX_LINE_CHARACTERS:
                pieces = []
                yield number, Fault(TOO_LONG)
        if not piece or piece[-1] == "\n":
            if line := "".join(pieces):
                yield number, fault_in(line, encoding) or line
            pieces, number, size = [], number + 1, 0


@cache
def codec_name(name: str) -> str:
    """Check the name of an encoding, and return Python's own spelling of it."""
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # codecs also knows names that are not for text
    except LookupError as error:
        raise UserError(f"{name} is not a text encoding. Try gb18030, cp1252 or utf-16.") from error
    return codecs.lookup(name).name


def fault_in(text: str, encoding: str) -> Fault | None:
    if _has_surrogates(text) or ("\0" in text and _UTF_16.search(text)):
        return Fault(_not_decoded(encoding))
    return None


def _not_decoded(encoding: str) -> str:
    return (
        f"not {encoding.upper()} text. Name its encoding, such as gb18030 or cp1252, with "
        "--encoding (or, for a task file, data.encoding=NAME)."
    )


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which tokenizers reject. Truncated web text often ends in half an emoji."""
    return _SURROGATE.sub("\ufffd", text) if _has_surrogates(text) else text


def _has_surrogates(text: str) -> bool:
    try:
        return not text.isascii() and not text.encode("utf-32")  # several times faster than a search
    except UnicodeEncodeError:
        return True
