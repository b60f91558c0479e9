"""The text that a tokenizer loses, counted in characters, because one unknown token can hide a whole page."""

from collections import Counter
from typing import Self

from pydantic import BaseModel

from ...common.errors import UserError

EXAMPLES_KEPT, EXAMPLES_SHOWN, EXAMPLE_CHARACTERS = 100, 8, 30


class LostText(BaseModel, frozen=True):
    characters: int = 0  # all that are not white space
    lost: int = 0  # those that became the unknown token, or that the tokenizer dropped
    examples: dict[str, int] = {}  # the start of some lost strings, each with the characters that it cost

    @classmethod
    def of(cls, characters: int, lost: int, examples: Counter[str]) -> Self:
        return cls(characters=characters, lost=lost, examples=dict(examples.most_common(EXAMPLES_KEPT)))

    def __add__(self, other: Self) -> Self:
        examples = Counter(self.examples) + Counter(other.examples)
        return self.of(self.characters + other.characters, self.lost + other.lost, examples)

    @property
    def fraction(self) -> float:
        return self.lost / max(1, self.characters)

    @property
    def worst(self) -> list[str]:
        return list(self.examples)[:EXAMPLES_SHOWN]

    def describe(self) -> str:
        if not self.lost:
            return "no characters"
        percent = f"{self.fraction:.1%}" if self.fraction > 0.01 else f"{self.fraction:.3%}"
        return f"{percent} of the characters ({self.lost:,}), such as {', '.join(map(repr, self.worst))}"

    def require_at_most(self, fraction: float, way_out: str) -> None:
        if self.fraction > fraction:
            raise UserError(f"The tokenizer loses {self.describe()}. {way_out}")
