"""Choose the held-out documents from their text alone, and leave out those whose text is mostly in training too."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...common.errors import UserError
from ..manifest import Overlap
from ..settings import HELD_OUT_CHARACTERS, HELD_OUT_FRACTION
from .duplicates import Marks
from .parts import CHARACTERS, NGRAMS, SPLIT_HASH, Part

TOO_FEW = (
    "No document is left to train on after the held-out split: the input has too few. "
    "Split the text into more documents, as --text-unit line does, or pass --held-out 0."
)
MAX_OVERLAP = 0.5
SPARES = 32  # in a small corpus, the next documents in line can replace one that overlaps
_CANDIDATE = np.dtype([("hash", np.uint64), ("index", np.int64), ("characters", np.int64)])
_FILTER_BITS = 24

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Parts = Callable[[], Iterator[Part]]


class HeldOut(NamedTuple):
    indices: Indices
    overlap: Overlap | None


def split_by_hash(parts: Parts, documents: int, fraction: float | None) -> HeldOut:
    """Hold out the documents with the lowest hashes. One that overlaps with training is trained on instead."""
    if fraction == 0:
        return HeldOut(np.zeros(0, dtype=np.int64), None)
    total = sum(int(part.batch[CHARACTERS].to_numpy()[part.kept].sum()) for part in parts())
    longest = total * max(0.5, fraction or 0)  # one long document must not take most of the text with it
    ranked, wanted = _lowest_hashes(parts(), fraction, longest)
    if not len(ranked):
        raise UserError(TOO_FEW)
    indices, rank = np.sort(ranked), np.argsort(ranked)
    ngrams = _Ngrams(parts, documents, indices)
    first_choice = rank < wanted
    for held in chain([first_choice], (rank == spare for spare in range(min(SPARES, len(ranked))))):
        while (clean := held & (ngrams.overlaps(trained=~held) <= MAX_OVERLAP)).sum() < held.sum():
            held = clean
        if held.any():
            break
    else:
        held = first_choice  # all of the text is that repetitive, which the report says
    before, after = (ngrams.overlap(chosen, trained=~chosen) for chosen in (first_choice, held))
    overlap = Overlap(before=before, after=after, dropped=int((first_choice & ~held).sum()))
    return HeldOut(indices[held], overlap)


def split_as_given(parts: Parts, documents: int, given_parts: int, duplicates: Marks) -> HeldOut:
    """Hold out the documents of the first parts, and add their copies in the other parts to `duplicates`.

    Those that overlap with training are added too, so that they are in neither split.
    """
    indices = np.concatenate([part.indices[part.kept] for part in islice(parts(), given_parts)])
    hashes = np.concatenate([part.batch[SPLIT_HASH].to_numpy().copy() for part in islice(parts(), given_parts)])
    copies = _Lookup(np.unique(hashes))
    for part in islice(parts(), given_parts, None):
        duplicates.add(part.indices[copies.find(part.batch[SPLIT_HASH].to_numpy())[0]])
    if not len(indices):
        raise UserError("The held-out files have no text that this tokenizer keeps. Name others, or a fraction.")
    ngrams, every = _Ngrams(parts, documents, indices), np.ones(len(indices), dtype=bool)
    clean = ngrams.overlaps(trained=~every) <= MAX_OVERLAP
    held = clean if clean.any() else every
    duplicates.add(indices[~held])
    before, after = (ngrams.overlap(chosen, trained=~every) for chosen in (every, held))
    return HeldOut(indices[held], Overlap(before=before, after=after, dropped=int((~held).sum())))


def _lowest_hashes(parts: Iterable[Part], fraction: float | None, longest: float) -> tuple[Indices, int]:
    """List documents from the lowest hash up, and say how many of them to hold out. Any others are spares."""
    highest = max(0, int((HELD_OUT_FRACTION if fraction is None else fraction) * 2**64) - 1)

    def pruned(tables: list[NDArray[np.void]]) -> tuple[NDArray[np.void], int]:
        table = np.concatenate(tables)
        table = table[np.argsort(table["hash"], kind="stable")]
        wanted = int(np.count_nonzero(table["hash"] <= highest))
        if fraction is None:
            wanted = min(wanted, int(np.searchsorted(np.cumsum(table["characters"]), HELD_OUT_CHARACTERS, "right")) + 1)
        return table[: max(wanted, SPARES)], max(wanted, 1)

    tables, size = [np.zeros(0, dtype=_CANDIDATE)], 0
    for batch, indices, kept in parts:
        characters = batch[CHARACTERS].to_numpy()
        columns = [one[kept & (characters <= longest)] for one in (batch[SPLIT_HASH].to_numpy(), indices, characters)]
        tables.append(pruned([np.rec.fromarrays(columns, dtype=_CANDIDATE)])[0].copy())
        if (size := size + len(tables[-1])) > len(tables[0]):  # as the table doubles, so that the time stays linear
            tables, size = [pruned(tables)[0]], 0
    table, wanted = pruned(tables)
    return table["index"], wanted


class _Lookup:
    """Finds hashes in a sorted array. A table of their first bits rules out most others without a search."""

    def __init__(self, known: NDArray[np.uint64]) -> None:
        self._known, self._possible = known, np.zeros(2**_FILTER_BITS, dtype=bool)
        self._possible[known >> (64 - _FILTER_BITS)] = True

    def find(self, hashes: NDArray[np.uint64]) -> tuple[Indices, Indices]:
        """Return the indices of the hashes that are known, and their indices among the known ones."""
        possible = np.flatnonzero(self._possible[hashes >> (64 - _FILTER_BITS)])
        at = np.searchsorted(self._known, hashes[possible]).clip(max=len(self._known) - 1)
        found = self._known[at] == hashes[possible]
        return possible[found], at[found]


class _Ngrams:
    """The sampled n-grams of some candidate documents, and which of them occur in the other documents."""

    def __init__(self, parts: Parts, documents: int, candidates: Indices) -> None:
        marks, hashes, counts = Marks(documents), [], []
        marks.add(candidates)
        for batch, indices, _ in parts():
            own = batch[NGRAMS].filter(marks.among(indices))
            hashes.append(own.flatten().to_numpy().copy())
            counts.append(own.value_lengths().to_numpy())
        distinct, self._ids = np.unique(np.concatenate(hashes), return_inverse=True)
        self._counts = np.concatenate(counts)
        self._owners = np.repeat(np.arange(len(candidates)), self._counts)
        self._elsewhere, lookup = np.zeros(len(distinct), dtype=bool), _Lookup(distinct)
        for batch, indices, kept in parts():
            others = batch[NGRAMS].filter(kept & ~marks.among(indices))
            self._elsewhere[lookup.find(others.flatten().to_numpy())[1]] = True

    def overlaps(self, trained: Flags) -> NDArray[np.float64]:
        """Return each candidate's fraction of n-grams that are in training, if the `trained` candidates go there."""
        seen = self._elsewhere.copy()
        seen[self._ids[trained[self._owners]]] = True
        return np.asarray(np.bincount(self._owners, seen[self._ids]) / self._counts)

    def overlap(self, held: Flags, trained: Flags) -> float:
        return round(float(np.average(self.overlaps(trained)[held], weights=self._counts[held])), 4)
