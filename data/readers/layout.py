"""Tell from the start of a text file what one of its documents is."""

import re
from itertools import groupby, pairwise
from statistics import fmean, median
from typing import Literal, NamedTuple

from ...common.errors import UserError
from ..chinese import CHINESE

# A block ends at a blank line, and a section at two. A passage is the whole file, unless that is long.
Unit = Literal["line", "block", "section", "passage", "file"]

HEAD_CHARACTERS = 2**18
INDENTED_AS_CODE = 0.3  # the fraction of the lines
SMALL_FILE_CHARACTERS = 2**16
# A typical line is a sentence up to the first length, likely a document from the second, and surely from the third.
SENTENCE_COLUMNS, DOCUMENT_COLUMNS, LONG_DOCUMENT_COLUMNS = 250, 500, 2_000
_WRAP_COLUMNS = range(30, 161)
_WIDE = re.compile(f"[{CHINESE}\u3000-\u30ff\uff01-\uff60]")
_FULL_STOP = r"[.!?。！？।؟።။។][\"'”’」』)）]*"
ENDS_A_SENTENCE = re.compile(rf"{_FULL_STOP}\s*$")
_SENTENCE_INSIDE = re.compile(rf"{_FULL_STOP}(\s+\S|[{CHINESE}\u3040-\u30ff])")


class Layout(NamedTuple):
    unit: Unit
    width: int = 0  # the column at which its prose is wrapped, or 0


def is_indented(line: str) -> bool:
    return line.startswith(("\t", "  "))


def find_layout(path: object, head: list[str], one_of_many: bool) -> Layout:
    """`head` is the file's first lines, up to HEAD_CHARACTERS."""
    size, lines = sum(map(len, head)), [line.rstrip() for line in head]
    filled = list(filter(None, lines))
    if len(filled) < 2 or (typical := median(map(_columns, filled))) >= LONG_DOCUMENT_COLUMNS:
        return Layout("line")
    width, wrapped = _wrapping(lines)
    width = width if wrapped >= 0.7 else 0
    if one_of_many and size < SMALL_FILE_CHARACTERS:
        return Layout("file", width)
    if not width and typical < SENTENCE_COLUMNS / 2 and INDENTED_AS_CODE <= fmean(map(is_indented, filled)) < 1:
        return Layout("passage")

    runs = [len(list(run)) for _, run in groupby("\n".join(lines).strip().split("\n"), bool)]
    blocks, gaps = runs[::2], runs[1::2]
    wide_gaps, double_spaced = sum(gap > 1 for gap in gaps), gaps and fmean(block == 1 for block in blocks) > 0.8
    if (width or double_spaced) and 2 <= wide_gaps <= len(gaps) / 3:
        return Layout("section", width)
    if width:
        return Layout("block" if len(gaps) > 1 else "passage", width)
    if double_spaced or typical >= DOCUMENT_COLUMNS:
        return Layout("line")
    # One or two blank lines are usually strays.
    if len(gaps) > 2 or (gaps and min(blocks) > 1 and max(blocks) <= 10 and all(map(ENDS_A_SENTENCE.search, filled))):
        if typical <= SENTENCE_COLUMNS:
            return Layout("block")
        raise _unclear(path, "its lines may be whole documents, or the paragraphs of documents between blank lines")
    if gaps and size >= HEAD_CHARACTERS and typical <= SENTENCE_COLUMNS and min(blocks) > 2:
        raise _unclear(path, "its few blank lines may be strays, or may separate long documents")
    if wrapped >= 0.5:
        raise _unclear(path, "some of its lines seem to run on into the next")
    return Layout("line")


def unwrapped(text: str, width: int) -> str:
    """Remove the line breaks that wrapping put in. Those after short lines, as in lists and verse, stay."""
    lines = [line.rstrip() for line in text.split("\n")]
    pieces = [lines[0].lstrip()]
    for line, following in pairwise(lines):
        if not (line and following and _is_full(line, following, width)):
            pieces.append("\n")
        elif not (_WIDE.match(line[-1]) or _WIDE.match(following.lstrip())):
            pieces.append(" ")
        pieces.append(following.lstrip())
    return "".join(pieces)


def _wrapping(lines: list[str]) -> tuple[int, float]:
    """Return the text's width, and the fraction of its breaks inside sentences at which the line was full."""
    filled = list(filter(None, lines))
    width = sorted(map(_columns, filled))[int(0.95 * len(filled))]
    if width not in _WRAP_COLUMNS or fmean(bool(_SENTENCE_INSIDE.search(line)) for line in filled) < 0.1:
        return width, 0
    pairs = [pair for pair in pairwise(lines) if all(pair)]
    breaks = [(line, following) for line, following in pairs if not ENDS_A_SENTENCE.search(line)]
    # Separate texts, such as posts of a limited length, mostly start with a capital.
    if len(breaks) <= len(pairs) / 2 or fmean(following.lstrip()[0].isupper() for _, following in breaks) > 0.6:
        return width, 0
    return width, fmean(_is_full(line, following, width) for line, following in breaks)


def _is_full(line: str, following: str, width: int) -> bool:
    """Check that the next word would hardly have fitted on the line."""
    word = _WIDE.split(following.split(maxsplit=1)[0], maxsplit=1)[0]
    return _columns(line) + 1 + len(word) > 0.9 * width


def _columns(line: str) -> int:
    return len(line) if line.isascii() else 2 * len(line) - len(_WIDE.sub("", line))


def _unclear(path: object, reason: str) -> UserError:
    return UserError(
        f"Cannot tell what one document of {path} is: {reason}. Give --text-unit line, --text-unit block for the "
        "text between blank lines, or --text-unit file."
    )
