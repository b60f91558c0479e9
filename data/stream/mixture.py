"""The training data of a run: one corpus, or several that are interleaved row by row in exact proportions."""

import hashlib
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

from ...common.errors import UserError
from ...common.files import local_path
from ..corpus import Corpus, open_corpus
from ..manifest import Vocabulary

_WEIGHTED = re.compile(r"(.+):\s*([-+]?\d*\.?\d+)")


@dataclass(frozen=True)
class Mixture:
    corpora: tuple[Corpus, ...]
    fractions: tuple[Fraction, ...]  # the fraction of the rows that each corpus supplies
    weighted: bool = False  # whether the user gave those fractions

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        return cls((corpus,), (Fraction(1),))

    @property
    def first(self) -> Corpus:
        """The first corpus, whose tokenizer all the others share."""
        return self.corpora[0]

    @property
    def vocabulary(self) -> Vocabulary:
        return self.first.manifest.tokenizer

    @property
    def fingerprint(self) -> str:
        fingerprints = [corpus.manifest.fingerprint for corpus in self.corpora]
        if len(fingerprints) == 1:
            return fingerprints[0]
        return hashlib.sha256(" ".join([*fingerprints, *map(str, self.fractions)]).encode()).hexdigest()

    def cached_in(self, folder: Path) -> Self:
        return replace(self, corpora=tuple(replace(corpus, cache=folder) for corpus in self.corpora))

    def verify(self, checksum_bytes: float = float("inf")) -> None:
        for corpus in self.corpora:
            corpus.verify(checksum_bytes / len(self.corpora))


def parse_mixture(setting: Path) -> list[tuple[Path, Fraction | None]]:
    """Split data.corpus into folders and weights. An existing folder is taken literally, even with "," or ":" in it."""
    if setting.exists():
        return [(setting, None)]
    entries = [entry.strip() for entry in str(setting).split(",") if entry.strip()] or [str(setting)]
    matches = [(entry, _WEIGHTED.fullmatch(entry)) for entry in entries]
    return [(local_path(m[1] if m else entry).expanduser(), Fraction(m[2]) if m else None) for entry, m in matches]


def open_mixture(setting: Path) -> Mixture:
    entries = parse_mixture(setting)
    corpora = tuple(open_corpus(path) for path, _ in entries)
    weights = [weight for _, weight in entries if weight is not None]
    if 0 < len(weights) < len(entries) or any(weight <= 0 for weight in weights):
        raise UserError(f"In data.corpus={setting}, give each corpus a weight above 0 (wiki:3,books:1), or omit all.")
    for corpus in corpora[1:]:
        if corpus.manifest.tokenizer.fingerprint != corpora[0].manifest.tokenizer.fingerprint:
            raise UserError(
                f"{corpus.path} was made with a different tokenizer from {corpora[0].path}. Prepare it again:\n"
                f"  bertforge prepare TEXT... --tokenizer {corpora[0].tokenizer_dir} --out NEW"
            )
    sizes = weights or [Fraction(corpus.manifest.tokens) for corpus in corpora]
    return Mixture(corpora, tuple(size / sum(sizes) for size in sizes), weighted=bool(weights))


def locate_row(row: int, weights: list[int]) -> tuple[int, int]:
    """Return the index of the corpus that supplies a row of the mixture, and the row's number within that corpus.

    The first corpus takes evenly spaced rows, and the others divide the remaining rows in the same way.
    """
    total = sum(weights)
    for index, weight in enumerate(weights[:-1]):
        before, after = _rounded(row * weight, total), _rounded((row + 1) * weight, total)
        if after > before:
            return index, before
        row, total = row - before, total - weight
    return len(weights) - 1, row


def count_rows(rows: int, weights: list[int]) -> list[int]:
    """Count how many of the mixture's first `rows` rows each corpus supplies."""
    counts = list[int]()
    for index, weight in enumerate(weights):
        counts.append(_rounded((rows - sum(counts)) * weight, sum(weights[index:])))
    return counts


def _rounded(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)
