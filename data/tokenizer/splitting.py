"""Cut a text into words whose tokens do not depend on their neighbours, so that they can be cached."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ..chinese import is_chinese
from . import bpe, wordpiece

_HAN_RANGE, _NO_LETTER = "\u4e00-\u9fa5", "!-@，。、；：？！（）《》「」“”·"
_HAN = re.compile(f"[{_HAN_RANGE}]")
_HAN_OR_WORD = re.compile(f"[{_HAN_RANGE}]|[^{_HAN_RANGE} \n]+")
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # as Unicode defines it, unlike \s
_SPACED_WORD = re.compile(f"[{_SPACE}]*+[^{_SPACE}]++|[{_SPACE}]++")
_CLAUSE_OR_SPACED_WORD = re.compile(
    f"[{_HAN_RANGE}]++(?=[{_NO_LETTER}])"
    f"|[{_SPACE}]*+[^{_SPACE}]+?(?:(?<=[{_NO_LETTER}])(?=[{_HAN_RANGE}])|(?![^{_SPACE}]))|[{_SPACE}]++"
)


class Splitter(NamedTuple):
    words: Callable[[str], list[str]]
    # Tells whether a byte-level tokenizer would pass the word to its model in one piece and unchanged.
    is_plain: Callable[[str], object] = lambda word: False


def word_splitter(parts: dict[str, Any]) -> Splitter:
    """`parts` is a parsed tokenizer.json. Unless it is like BERT's or a byte-level BPE, the text stays whole."""
    added = [token for token in parts["added_tokens"] if not token["special"]]
    if parts["model"].get("dropout") or any(map(_may_span_words, added)):
        return Splitter(_whole)
    normalizers, splits = _steps(parts["normalizer"], "normalizers"), _steps(parts["pre_tokenizer"], "pretokenizers")
    kinds = {step["type"] for step in normalizers if step.get("pattern") != {"Regex": wordpiece.CONTROL_CHARACTERS}}
    if splits == [{"type": "BertPreTokenizer"}] and kinds <= {"BertNormalizer", "NFC"}:
        isolates_han = any(step.get("handle_chinese_chars") for step in normalizers)
        touches_han = any(token["single_word"] or _HAN.search(token["content"]) for token in added)
        return Splitter(_at_spaces_and_han if isolates_han and not touches_han else _at_spaces)
    if [step["type"] for step in splits] in (["ByteLevel"], ["Split", "ByteLevel"]) and kinds <= {"Lowercase", "NFC"}:
        is_ours = splits[0].get("pattern") == {"Regex": bpe.WORD}
        if is_ours and not added and "NFC" not in kinds:
            is_one = _one_word().fullmatch
            return Splitter(_before_spaces_and_clauses, (lambda w: w == w.lower() and is_one(w)) if kinds else is_one)
        if (is_ours or splits[0].get("use_regex")) and not splits[-1]["add_prefix_space"]:
            return Splitter(_SPACED_WORD.findall)
    return Splitter(_whole)


@cache
def _one_word() -> re.Pattern[str]:
    """Use an old version of Unicode, on whose letters Python and `tokenizers` agree."""
    tables = unicodedata.ucd_3_2_0, unicodedata
    letters = (one for one in map(chr, range(2**16)) if all(table.category(one)[0] in "LM" for table in tables))
    return re.compile(f" ?[{''.join(letters)}]{{1,{bpe.MAX_WORD_CHARACTERS}}}")


def _may_span_words(token: dict[str, Any]) -> bool:
    """BERT's normaliser puts spaces around each Chinese character, in an added token too."""
    content = token["content"]
    return bool(token["rstrip"] or re.search(r"\s", content) or (token["normalized"] and is_chinese(content).any()))


def _steps(part: dict[str, Any] | None, sequence: str) -> list[dict[str, Any]]:
    return list(part.get(sequence, [part])) if part else []


def _whole(text: str) -> list[str]:
    return [text]


def _at_spaces(text: str) -> list[str]:
    return text.replace("\n", " ").split(" ")


def _at_spaces_and_han(text: str) -> list[str]:
    return _HAN_OR_WORD.findall(text) if _has_han(text) else _at_spaces(text)


def _before_spaces_and_clauses(text: str) -> list[str]:
    return (_CLAUSE_OR_SPACED_WORD if _has_han(text) else _SPACED_WORD).findall(text)


def _has_han(text: str) -> bool:
    return not text.isascii() and bool(_HAN.search(text))
