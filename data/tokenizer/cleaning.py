"""Optional text normalisation before tokenizing. The chosen steps are saved with the tokenizer."""

import unicodedata
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel

from ..chinese import chinese_extra

UnicodeForm = Literal["NFC", "NFKC"]


class Cleaning(BaseModel, frozen=True):
    unicode: UnicodeForm | None = None
    simplified: bool = False

    def __call__(self, text: str) -> str:
        if self.unicode:
            text = unicodedata.normalize(self.unicode, text)
        if self.simplified and not text.isascii():
            text = "\0".join(map(_to_simplified().convert, text.split("\0")))  # OpenCC may stop at a NUL
        return text

    def steps(self) -> list[str]:
        unicode = [f"Unicode normalisation to {self.unicode}"] if self.unicode else []
        return unicode + (["Traditional to Simplified Chinese, by OpenCC's t2s"] if self.simplified else [])

    def caveat(self) -> str:
        """Return the line for a model card's list of limits, which is empty if there are no steps."""
        if not (steps := self.steps()):
            return ""
        return (
            f"- Its text went through {', then '.join(steps)}. bertforge's commands do the same to their input. "
            "`transformers` does not, so do it before you tokenize.\n"
        )


NO_CLEANING = Cleaning()


@cache
def _to_simplified() -> Any:
    return chinese_extra("opencc").OpenCC("t2s")
