"""Tell a file's format from its name, and read its records."""

import re
from collections.abc import Iterator

from ..settings import Format
from .arrow import read_arrow
from .json_files import read_json
from .records import FilePath, Record, Request, format_suffix, read_lines
from .tables import read_table
from .web_pages import read_web_page
from .workbooks import read_workbook

_SUFFIXES: dict[Format, str] = {
    "text": "txt text",
    "jsonl": "jsonl ndjson",
    "json": "json",
    "csv": "csv",
    "tsv": "tsv",
    "xlsx": "xlsx xlsm xls ods",
    "parquet": "parquet",
    "arrow": "arrow feather",
    "markdown": "md markdown mdx rst tex",
    "html": "html htm xhtml",
    "fasta": "fasta fa fna faa",
    "code": "asm bash c cc cjs clj cpp cs css cu cuh cxx dart erl ex exs f f90 go groovy h hh hpp hs java jl js jsx kt "
    "lisp lua m mjs ml php pl ps1 py pyi pyx r rb rs scala scss sh sol sql sv swift ts tsx v vhd vue zig",
}
FORMATS = {f".{suffix}": name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
PLAIN_TEXT: tuple[Format, ...] = ("text", "markdown", "code", "fasta")
_WIKI_EXTRACTOR = re.compile(r"wiki_\d+(\.\w+)?")


def format_of(name: str) -> Format | None:
    suffix = format_suffix(name)
    return "text" if not suffix and _WIKI_EXTRACTOR.fullmatch(name) else FORMATS.get(suffix)


def read_records(path: FilePath, kind: Format, request: Request) -> Iterator[Record]:
    if kind in PLAIN_TEXT:
        return (Record(f"line {number}", line) for number, line in read_lines(path, request.encoding))
    if kind in ("parquet", "arrow"):
        return read_arrow(path, request, parquet=kind == "parquet")
    readers = {"csv": read_table, "tsv": read_table, "xlsx": read_workbook, "html": read_web_page}
    return readers.get(kind, read_json)(path, request)
