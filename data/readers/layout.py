"""Tell from the start of a text file what one of its documents is."""

import re
from itertools import chain, groupby, pairwise
from statistics import fmean, median
from typing import Literal, NamedTuple

from ...common.errors import UserError
from ..chinese import CHINESE
from .wrapping import ENDS_A_SENTENCE, PERHAPS_WRAPPED, WRAPPED, columns, find_wrapping

# A block ends at a blank line, and a section at two. A passage is the whole file, unless that is long.
Unit = Literal["line", "block", "section", "passage", "file"]

HEAD_CHARACTERS = 2**18
INDENTED_AS_CODE = 0.3  # the fraction of the lines
SMALL_FILE_CHARACTERS = 2**16
SENTENCE_COLUMNS, DOCUMENT_COLUMNS = 250, 500  # the most for a typical sentence, and the least for a typical document
_SHARD = re.compile(r"(shard|part|chunk|split|train)[-_]?\d+[^/]*$", re.IGNORECASE)
_LONG_WORD = re.compile(rf"[{CHINESE}]{{2}}|[^\s{CHINESE}]{{5,7}}")


class Layout(NamedTuple):
    unit: Unit
    width: int = 0  # the column at which its prose is wrapped, or 0


def is_indented(line: str) -> bool:
    """A paragraph of prose may be indented too, but it is long, or starts in another script than code does."""
    return line.startswith(("\t", "  ")) and len(line) < SENTENCE_COLUMNS and line.lstrip()[:1].isascii()


def find_layout(path: object, head: list[str], one_of_many: bool) -> Layout:
    """`head` is the file's first lines, up to HEAD_CHARACTERS."""
    size, lines = sum(map(len, head)), "\n".join(line.rstrip() for line in head).strip("\n").split("\n")
    filled = list(filter(None, lines))
    if len(filled) < 2:
        return Layout("line")
    runs = [list(run) for _, run in groupby(lines, bool)]
    blocks, gaps, widths = runs[::2], list(map(len, runs[1::2])), list(map(columns, filled))
    typical, (width, wrapped) = median(widths), find_wrapping(lines)
    width = width if wrapped >= WRAPPED else 0
    only_long_lines = not gaps and typical >= DOCUMENT_COLUMNS and min(widths) > SENTENCE_COLUMNS
    if one_of_many and size < SMALL_FILE_CHARACTERS and not (only_long_lines or _SHARD.search(str(path))):
        return Layout("file", width)
    if not width and typical < SENTENCE_COLUMNS / 2 and INDENTED_AS_CODE <= fmean(map(is_indented, filled)) < 1:
        return Layout("passage")

    double_spaced = gaps and fmean(len(block) == 1 for block in blocks) > 0.8
    if (width or double_spaced) and 2 <= sum(gap > 1 for gap in gaps) <= len(gaps) / 3:
        return Layout("section", width)
    if width:
        return Layout("block" if len(gaps) > 1 else "passage", width)
    if gaps and not double_spaced and _separate_documents(path, blocks, typical):
        return Layout("block")
    if (find_wrapping(filled)[1] if double_spaced else wrapped) >= PERHAPS_WRAPPED:
        raise _unclear(path, "some of its lines seem to run on into the next")
    return Layout("line")


def _separate_documents(path: object, blocks: list[list[str]], typical_columns: float) -> bool:
    """Tell whether the blank lines between the blocks separate documents, or are strays."""
    many = len(blocks) > 3
    few_sentences = all(1 < len(block) <= 10 and all(map(ENDS_A_SENTENCE.search, block)) for block in blocks)
    if (typical_columns <= SENTENCE_COLUMNS and (many or few_sentences)) or _keep_to_topics(blocks):
        return True
    if many and typical_columns < DOCUMENT_COLUMNS:
        raise _unclear(path, "its lines may be whole documents, or the paragraphs of documents between blank lines")
    return False


def _keep_to_topics(blocks: list[list[str]]) -> bool:
    """Check that neighbouring lines share many more words within a block than across a gap or at a distance."""
    words = [[set(_LONG_WORD.findall(line.lower())) for line in block] for block in blocks]
    flat = list(chain.from_iterable(words))
    within = [pair for block in words for pair in pairwise(block)]
    across = [(before[-1], after[0]) for before, after in pairwise(words)]
    distant = list(zip(flat, flat[len(flat) // 2 :], strict=False))

    def shared(pairs: list[tuple[set[str], set[str]]]) -> float:
        return fmean(len(one & other) / max(1, len(one | other)) for one, other in pairs)

    return len(within) >= 20 and shared(within) > 2 * max(shared(across), shared(distant))


def _unclear(path: object, reason: str) -> UserError:
    return UserError(
        f"Cannot tell what one document of {path} is: {reason}. Give --text-unit line, --text-unit block for the "
        "text between blank lines, or --text-unit file."
    )
