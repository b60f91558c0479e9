"""Read the main text of an HTML page, without its menus, scripts and footers."""

import re
from collections.abc import Iterator
from typing import Any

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

_DECLARED_ENCODING = re.compile(r"""<(?:meta[^>]{0,200}charset|\?xml[^>]{0,50}encoding)\s*=\s*["']?([\w-]+)""", re.I)
_DECLARED_WITHIN = 4_096
_SELF_CLOSED = re.compile(r"<(title|script|style|textarea|iframe)\b[^<>]{0,500}/>")  # HTML would read on as if open
_MENU_DEPTH = 4


def read_web_page(path: FilePath, request: Request) -> Iterator[Record]:
    encoding = request.encoding
    declared = _DECLARED_ENCODING.search(next(read_text(path, "latin-1"), "")[:_DECLARED_WITHIN])
    known = webencodings.lookup(declared[1]) if declared else None
    if codec_name(encoding) == "utf-8" and known and not known.name.startswith("utf-16"):  # as browsers do
        encoding = known.codec_info.name
    page = take_text(read_text(path, encoding), MAX_LINE_CHARACTERS)
    fault = Fault(TOO_LONG) if len(page) >= MAX_LINE_CHARACTERS else fault_in(page, encoding)
    yield Record("line 1", fault or _main_text(page))


def _main_text(page: str) -> str:
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    tree: Any = HTMLTree.parse(_SELF_CLOSED.sub("", page))
    # The extractor takes any list near the top of the tree for a menu. Move them down: lists of links still go.
    for node in list(tree.document.query_selector_all("ul")):
        for _ in range(_MENU_DEPTH):
            wrapper = tree.create_element("div")
            node.parent.insert_before(wrapper, node)
            wrapper.append_child(node)
    text: str = extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False)
    return text if tree.document.query_selector("pre") else re.sub(r"\n +", "\n", text)  # it indents lists
