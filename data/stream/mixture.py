"""What a run trains on: one corpus, or several that take turns row by row in exact proportions."""

import hashlib
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

from ...common.errors import UserError
from ..corpus import Corpus, open_corpus
from ..manifest import Vocabulary

_WEIGHTED = re.compile(r"(.+):\s*([-+]?\d*\.?\d+)")


@dataclass(frozen=True)
class Mixture:
    corpora: tuple[Corpus, ...]
    fractions: tuple[Fraction, ...]  # of the rows

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        return cls((corpus,), (Fraction(1),))

    @property
    def first(self) -> Corpus:
        """Its tokenizer is that of all."""
        return self.corpora[0]

    @property
    def vocabulary(self) -> Vocabulary:
        return self.first.manifest.tokenizer

    @property
    def fingerprint(self) -> str:
        prints = [corpus.manifest.fingerprint for corpus in self.corpora]
        if len(prints) == 1:
            return prints[0]
        return hashlib.sha256(" ".join([*prints, *map(str, self.fractions)]).encode()).hexdigest()

    def verify(self, checksum_bytes: float = float("inf")) -> None:
        for corpus in self.corpora:
            corpus.verify(checksum_bytes / len(self.corpora))


def parse_mixture(setting: Path) -> list[tuple[Path, Fraction | None]]:
    """data.corpus as folders and weights. A folder that exists is itself, whatever is in its name."""
    if setting.exists():
        return [(setting, None)]
    entries = [entry.strip() for entry in str(setting).split(",") if entry.strip()] or [str(setting)]
    matches = [(entry, _WEIGHTED.fullmatch(entry)) for entry in entries]
    return [(Path(m[1] if m else entry).expanduser(), Fraction(m[2]) if m else None) for entry, m in matches]


def open_mixture(setting: Path) -> Mixture:
    entries = parse_mixture(setting)
    corpora = tuple(open_corpus(path) for path, _ in entries)
    weights = [weight for _, weight in entries if weight is not None]
    if 0 < len(weights) < len(entries) or any(weight <= 0 for weight in weights):
        raise UserError(f"In data.corpus={setting}, give each corpus a weight above 0, as in wiki:3,books:1; or none.")
    for corpus in corpora[1:]:
        if corpus.manifest.tokenizer.fingerprint != corpora[0].manifest.tokenizer.fingerprint:
            raise UserError(
                f"{corpus.path} was made with another tokenizer than {corpora[0].path}. Prepare it again:\n"
                f"  bertforge prepare TEXT... --tokenizer {corpora[0].tokenizer_dir} --out NEW"
            )
    weights = weights or [Fraction(corpus.manifest.tokens) for corpus in corpora]
    return Mixture(corpora, tuple(weight / sum(weights) for weight in weights))


def turn_of(row: int, weights: list[int]) -> tuple[int, int]:
    """Which corpus gives a row, and how many it has given before.

    The first takes evenly spaced rows, and the others share the rest in the same way.
    """
    total = sum(weights)
    for index, weight in enumerate(weights[:-1]):
        before, after = ((2 * count * weight + total) // (2 * total) for count in (row, row + 1))
        if after > before:
            return index, before
        row, total = row - before, total - weight
    return len(weights) - 1, row
