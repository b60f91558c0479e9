"""Cut a text into words whose tokens do not depend on their neighbours, so that they can be cached."""

import re
from collections.abc import Callable
from typing import Any

from ..chinese import is_chinese
from . import bpe, wordpiece

_HAN = re.compile("[\u4e00-\u9fff]")
_HAN_OR_WORD = re.compile("[\u4e00-\u9fff]|[^\u4e00-\u9fff \n]+")
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # as Unicode defines it, unlike \s
_SPACED_WORD = re.compile(f"[{_SPACE}]*+[^{_SPACE}]++|[{_SPACE}]++")


def word_splitter(parts: dict[str, Any]) -> Callable[[str], list[str]]:
    """`parts` is a parsed tokenizer.json. Unless it is like BERT's or a byte-level BPE, the text stays whole."""
    added = [token for token in parts["added_tokens"] if not token["special"]]
    if parts["model"].get("dropout") or any(map(_may_span_words, added)):
        return _whole
    normalizers, splits = _steps(parts["normalizer"], "normalizers"), _steps(parts["pre_tokenizer"], "pretokenizers")
    kinds = {step["type"] for step in normalizers if step.get("pattern") != {"Regex": wordpiece.CONTROL_CHARACTERS}}
    if splits == [{"type": "BertPreTokenizer"}] and kinds <= {"BertNormalizer", "NFC"}:
        isolates_han = any(step.get("handle_chinese_chars") for step in normalizers)
        touches_han = any(token["single_word"] or _HAN.search(token["content"]) for token in added)
        return _at_spaces_and_han if isolates_han and not touches_han else _at_spaces
    if [step["type"] for step in splits] in (["ByteLevel"], ["Split", "ByteLevel"]) and kinds <= {"Lowercase", "NFC"}:
        known_pattern = splits[0].get("use_regex") or splits[0].get("pattern") == {"Regex": bpe.WORD}
        if known_pattern and not splits[-1]["add_prefix_space"]:
            return _SPACED_WORD.findall
    return _whole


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
    return _HAN_OR_WORD.findall(text) if not text.isascii() and _HAN.search(text) else _at_spaces(text)
