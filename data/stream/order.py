"""The data order of a run: from a row's number to a corpus and the slots in it, across all sequence lengths."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Self

from .epochs import Position, Walk
from .mixture import Mixture, count_rows, locate_row

# In rows of the longest length. A block's end cuts a document, but smaller blocks sample the corpus more evenly.
ROWS_PER_BLOCK = 8


class Leg(NamedTuple):
    """Consecutive rows of one sequence length. Each leg continues the epoch where the one before it ends."""

    seq_len: int
    first_row: int = 0
    rows: int | None = None  # None for the last leg, which has no end
    block_slots: int = 1  # the size of the blocks of an epoch that it shares with another leg


def plan_legs(phases: Sequence[tuple[int, int]], earlier: Sequence[Leg] = (), row: int = 0) -> list[Leg]:
    """Plan the legs for phases of (length, rows) that start at `row`. A branch has read `earlier` legs up to there."""
    legs = [leg for leg in earlier if leg.first_row < row]
    fixed = len(legs)  # their rows were shuffled for the size they have, so that cannot change
    block = max([ROWS_PER_BLOCK * seq_len for seq_len, _ in phases] + [leg.block_slots for leg in legs], default=1)
    for seq_len, rows in phases:
        last, stop = legs[-1] if legs else None, row + rows
        if last is None or last.seq_len != seq_len:
            legs.append(Leg(seq_len, row, rows, block))
        elif len(legs) > fixed:
            legs[-1] = last._replace(rows=stop - last.first_row)
        elif last.rows is not None and (start := max(row, last.first_row + last.rows)) < stop:
            legs.append(Leg(seq_len, start, stop - start, block))
        row = stop
    return [*legs[:-1], legs[-1]._replace(rows=None)] if len(legs) > fixed else legs


class Order:
    def __init__(self, slots: list[int], fractions: Sequence[Fraction], gap: int, legs: Sequence[Leg]) -> None:
        """`slots` has the size of each corpus, and `fractions` its fraction of the rows."""
        self.slots, self.fractions = slots, fractions
        denominator = math.lcm(*(fraction.denominator for fraction in fractions))
        self._weights = [int(fraction * denominator) for fraction in fractions]
        self._legs: list[tuple[Leg, list[Walk]]] = []
        for leg in legs:
            starts = self._positions_before(leg)
            counts = [None] * len(slots) if leg.rows is None else count_rows(leg.rows, self._weights)
            walk = partial(Walk, gap, leg.seq_len, leg.block_slots)
            self._legs.append((leg, list(map(walk, slots, starts, counts))))

    @classmethod
    def of(cls, mixture: Mixture, gap: int, legs: Sequence[Leg]) -> Self:
        """Order the training rows. Without weights, all corpora end an epoch together."""
        manifests = (corpus.manifest for corpus in mixture.corpora)
        slots = [manifest.count_tokens("train") + gap * manifest.count_documents("train") for manifest in manifests]
        return cls(
            slots, mixture.fractions if mixture.weighted else [Fraction(n, sum(slots)) for n in slots], gap, legs
        )

    def locate(self, row: int, seq_len: int, seed: int) -> tuple[int, Iterator[range]]:
        """Return the index of the corpus that supplies a row, and the row's slots in it."""
        leg, walks = self._leg_at(row, [entry for entry in self._legs if entry[0].seq_len == seq_len])
        # After a rollback has skipped rows, a phase outlasts its leg. It then starts the leg again, with new masks.
        index = row - leg.first_row if leg.rows is None else (row - leg.first_row) % leg.rows
        corpus, own_row = locate_row(index, self._weights)
        return corpus, walks[corpus].spans(own_row, seed)

    def epochs(self, rows: int) -> list[float]:
        """Count the epochs of each corpus in the first `rows` rows."""
        leg, walks = self._leg_at(rows, self._legs)
        return list(map(Walk.epochs_after, walks, count_rows(rows - leg.first_row, self._weights)))

    def _positions_before(self, leg: Leg) -> list[Position]:
        if not self._legs:
            return [Position()] * len(self._weights)
        before, walks = self._legs[-1]
        rows = leg.first_row - before.first_row if before.rows is None else before.rows
        return list(map(Walk.position_after, walks, count_rows(rows, self._weights)))

    @staticmethod
    def _leg_at(row: int, legs: list[tuple[Leg, list[Walk]]]) -> tuple[Leg, list[Walk]]:
        return next((entry for entry in reversed(legs) if entry[0].first_row <= row), legs[0])
