"""Copy an example with typos and synonyms."""

import csv
import random
import re
from dataclasses import replace

from ...common.errors import UserError
from ...data.chinese import CHINESE
from ...data.readers.records import read_text
from ..examples import OUTSIDE, WORD_END, WORD_START, Example, text_of, whole_words
from ..settings import AugmentSettings
from .homophones import mistyped_by_sound

SYNONYM_PROBABILITY = 0.5
_LONG_WORD = re.compile(rf"[^\W\d_{CHINESE}]{{4,}}|[{CHINESE}]{{4}}")


class Perturber:
    def __init__(self, settings: AugmentSettings, seed: int) -> None:
        self._typos, self._homophones, self._rng = settings.typos, settings.homophones, random.Random(seed)
        self._synonyms = _read_synonyms(settings)
        words = "|".join(map(re.escape, sorted(self._synonyms, key=len, reverse=True))) or "(?!)"
        self._has_synonym = re.compile(f"{WORD_START}(?:{words}){WORD_END}", re.IGNORECASE)

    def copies(self, examples: list[Example], fraction: float) -> list[Example]:
        return list(map(self.perturbed, self._rng.sample(examples, round(fraction * len(examples)))))

    def perturbed(self, example: Example) -> Example:
        """To keep the labels valid, never change a context or a value of a state, or replace an entity by a synonym."""
        if example.tags is not None:
            example = replace(example, text=self._by_sound(example.text))  # which keeps every offset
            words = zip(example.word_texts(), example.tags or (), strict=True)
            rewritten = [self._rewritten(word, tag == OUTSIDE) for word, tag in words]
            return example.with_words(rewritten, example.tags, example.gaps())
        values = (example.turn.after or {}).values() if example.turn else ()
        kept = "|".join(whole_words(text_of(value)).pattern for value in values) or "(?!)"

        def rewritten_text(text: str) -> str:
            parts = enumerate(re.split(f"({kept})", text, flags=re.IGNORECASE))
            return "".join(part if index % 2 else self._rewritten(self._by_sound(part)) for index, part in parts)

        pair = rewritten_text(example.pair) if example.pair and example.answers is None else example.pair
        return replace(example, text=rewritten_text(example.text), pair=pair)

    def _by_sound(self, text: str) -> str:
        return mistyped_by_sound(text, self._homophones, self._rng) if self._homophones else text

    def _rewritten(self, text: str, synonyms: bool = True) -> str:
        return _LONG_WORD.sub(self._typo, self._has_synonym.sub(self._synonym, text) if synonyms else text)

    def _synonym(self, match: re.Match[str]) -> str:
        synonyms = self._synonyms.get(match[0].lower())
        return self._rng.choice(synonyms) if synonyms and self._rng.random() < SYNONYM_PROBABILITY else match[0]

    def _typo(self, match: re.Match[str]) -> str:
        """Swap two characters, or drop or double one."""
        word = match[0]
        if self._rng.random() >= self._typos:
            return word
        at = self._rng.randrange(1, len(word) - 1)
        one, other = word[at], word[at + 1]
        return word[:at] + self._rng.choice((other + one, other, one + one + other)) + word[at + 2 :]


def _read_synonyms(settings: AugmentSettings) -> dict[str, list[str]]:
    """Map each word to its synonyms. Each line of the file lists words that mean the same."""
    synonyms: dict[str, list[str]] = {}
    if settings.synonyms is None:
        return synonyms
    text = "".join(read_text(settings.synonyms.expanduser(), "utf-8"))
    if re.search("[\0\ud800-\udfff]", text):
        raise UserError(f"{settings.synonyms} is not UTF-8 text. Save it as such.")
    for cells in csv.reader(re.sub("[;\t|，、；]", ",", text).splitlines(), skipinitialspace=True):
        group = [" ".join(cell.split()) for cell in cells if cell.strip()]
        for word in group if len(group) > 1 else ():
            synonyms.setdefault(word.lower(), []).extend(other for other in group if other != word)
    if not synonyms:
        raise UserError(f"{settings.synonyms} has no line of two or more words, as in: refund, money back")
    return synonyms
