"""Recognise prose that was wrapped at a fixed column, and join its lines again."""

import re
from itertools import pairwise
from statistics import fmean

from ..chinese import CHINESE

WRAPPED, PERHAPS_WRAPPED = 0.7, 0.5  # fractions of the line breaks
_WRAP_COLUMNS = range(39, 161)
_WIDE = re.compile(f"[{CHINESE}\u3000-\u30ff\uff01-\uff60]")
_SOUTHEAST_ASIAN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # few spaces, and few or no full stops
_FULL_STOP = r"[.!?。！？।؟።။។][\"'”’」』)）]*"
ENDS_A_SENTENCE = re.compile(rf"{_FULL_STOP}\s*$")
_SENTENCE_INSIDE = re.compile(rf"{_FULL_STOP}(\s+\S|[{CHINESE}\u3040-\u30ff])")


def find_wrapping(lines: list[str]) -> tuple[int, float]:
    """Return the text's width, and the fraction of its breaks inside sentences at which the line was full."""
    filled = list(filter(None, lines))
    widths = sorted(map(columns, filled))
    width, narrower = (widths[int(quantile * len(widths))] for quantile in (0.95, 0.7))
    if width not in _WRAP_COLUMNS:
        return width, 0
    if fmean(bool(_SOUTHEAST_ASIAN.search(line)) for line in filled) > 0.5:
        is_prose = fmean(0.9 * width < one <= width for one in widths) > 0.3
    else:
        is_prose = fmean(bool(_SENTENCE_INSIDE.search(line)) for line in filled) >= 0.1
    pairs = [pair for pair in pairwise(lines) if all(pair)]
    breaks = [(line, following) for line, following in pairs if not ENDS_A_SENTENCE.search(line)]
    # Separate texts, such as posts of a limited length, mostly start with a capital.
    if not is_prose or len(breaks) <= len(pairs) / 2 or fmean(pair[1].lstrip()[0].isupper() for pair in breaks) > 0.6:
        return width, 0
    full, full_if_narrower = (fmean(_is_full(*pair, one) for pair in breaks) for one in (width, narrower))
    return (narrower, full_if_narrower) if full < WRAPPED and full_if_narrower > 0.9 else (width, full)


def unwrapped(text: str, width: int) -> str:
    """Remove the line breaks that wrapping put in. Those after short lines, as in lists and verse, stay."""
    lines = [line.rstrip() for line in text.split("\n")]
    pieces = [lines[0].lstrip()]
    for line, following in pairwise(lines):
        if not (line and following and _is_full(line, following, width)):
            pieces.append("\n")
        elif not _broke_a_run(line, following.lstrip(), width):
            pieces.append(" ")
        pieces.append(following.lstrip())
    return "".join(pieces)


def columns(line: str) -> int:
    return len(line) if line.isascii() else 2 * len(line) - len(_WIDE.sub("", line))


def _is_full(line: str, following: str, width: int) -> bool:
    """Check that the next word would hardly have fitted on the line."""
    word = _WIDE.split(following.split(maxsplit=1)[0], maxsplit=1)[0]
    return columns(line) + 1 + len(word) > 0.9 * width


def _broke_a_run(line: str, following: str, width: int) -> bool:
    """Guess whether the break fell inside text without spaces, and so replaced none."""
    at_the_edge = len(line) == width and _SOUTHEAST_ASIAN.match(line[-1]) and _SOUTHEAST_ASIAN.match(following)
    return bool(at_the_edge or _WIDE.match(line[-1]) or _WIDE.match(following))
