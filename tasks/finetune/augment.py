"""Copies of examples with typos and synonyms."""

import csv
import random
import re
from dataclasses import replace

from ...common.errors import UserError
from ...data.chinese import CHINESE
from ...data.readers.records import open_text
from ..examples import OUTSIDE, Example, tagged
from ..settings import AugmentSettings

SYNONYM_SHARE = 0.5
_LONG_WORD = re.compile(rf"[^\W\d_{CHINESE}]{{4,}}|[{CHINESE}]{{4}}")


class Perturber:
    def __init__(self, settings: AugmentSettings, seed: int) -> None:
        self._typos, self._lots = settings.typos, random.Random(seed)
        self._others = _read_synonyms(settings)
        terms = "|".join(map(re.escape, sorted(self._others, key=len, reverse=True))) or "(?!)"
        letter = rf"[^\W{CHINESE}]"
        # A term may touch a letter only with a Chinese character of its own.
        self._terms = re.compile(
            rf"(?:(?<!{letter})|(?=[{CHINESE}]))(?:{terms})(?:(?!{letter})|(?<=[{CHINESE}]))", re.IGNORECASE
        )

    def copies(self, examples: list[Example], share: float) -> list[Example]:
        return list(map(self.perturbed, self._lots.sample(examples, round(share * len(examples)))))

    def perturbed(self, example: Example) -> Example:
        """A context stays as it is, and an entity gets no synonym, so that their labels hold."""
        if example.tags is not None:
            words = (example.text[start:end] for start, end in example.word_spans())
            rewritten = [self._rewritten(word, tag == OUTSIDE) for word, tag in zip(words, example.tags, strict=True)]
            return tagged(rewritten, example.tags, example.location)
        pair = self._rewritten(example.pair) if example.pair and example.answers is None else example.pair
        return replace(example, text=self._rewritten(example.text), pair=pair)

    def _rewritten(self, text: str, synonyms: bool = True) -> str:
        return _LONG_WORD.sub(self._typo, self._terms.sub(self._synonym, text) if synonyms else text)

    def _synonym(self, term: re.Match[str]) -> str:
        others = self._others.get(term[0].lower())
        return self._lots.choice(others) if others and self._lots.random() < SYNONYM_SHARE else term[0]

    def _typo(self, match: re.Match[str]) -> str:
        """Two characters swapped, or one dropped or doubled."""
        word = match[0]
        if self._lots.random() >= self._typos:
            return word
        at = self._lots.randrange(1, len(word) - 1)
        one, other = word[at], word[at + 1]
        return word[:at] + self._lots.choice((other + one, other, one + one + other)) + word[at + 2 :]


def _read_synonyms(settings: AugmentSettings) -> dict[str, list[str]]:
    """A line has words that mean the same."""
    others: dict[str, list[str]] = {}
    if settings.synonyms is None:
        return others
    with open_text(settings.synonyms.expanduser(), "utf-8") as file:
        text = file.read()
    if re.search("[\0\ud800-\udfff]", text):
        raise UserError(f"{settings.synonyms} is not UTF-8 text. Save it as such.")
    for cells in csv.reader(re.sub("[;\t|，、；]", ",", text).splitlines(), skipinitialspace=True):
        group = [" ".join(cell.split()) for cell in cells if cell.strip()]
        for word in group if len(group) > 1 else ():
            others.setdefault(word.lower(), []).extend(other for other in group if other != word)
    if not others:
        raise UserError(f"{settings.synonyms} has no line of two or more words, as in: refund, money back")
    return others
