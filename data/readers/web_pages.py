"""Read the main text of an HTML page, without its menus, scripts and footers."""

import re
from collections.abc import Iterator

import webencodings

from .records import (
    MAX_LINE_CHARACTERS,
    TOO_LONG,
    Fault,
    FilePath,
    Record,
    Request,
    codec_name,
    fault_in,
    read_text,
    take_text,
)

_DECLARED_ENCODING = re.compile(r"""<meta[^>]{0,200}charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_DECLARED_WITHIN = 4_096


def read_web_page(path: FilePath, request: Request) -> Iterator[Record]:
    from resiliparse.extract.html2text import extract_plain_text

    encoding = request.encoding
    declared = _DECLARED_ENCODING.search(next(read_text(path, "latin-1"), "")[:_DECLARED_WITHIN])
    if codec_name(encoding) == "utf-8" and declared and (known := webencodings.lookup(declared[1])):
        encoding = known.codec_info.name
    page = take_text(read_text(path, encoding), MAX_LINE_CHARACTERS)
    fault = Fault(TOO_LONG) if len(page) >= MAX_LINE_CHARACTERS else fault_in(page, encoding)
    yield Record("line 1", fault or extract_plain_text(page, main_content=True, list_bullets=False, alt_texts=False))
