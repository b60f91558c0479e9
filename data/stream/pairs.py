"""Split a piece of a document at a sentence boundary, for next-sentence (NSP) or sentence-order (SOP) prediction.

Packing cuts documents anywhere, so a pair may begin or end mid-sentence. To avoid leaking the label, both labels get
the same lengths and the same probability of such an end, and the label is drawn only after both pairs are built.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...common.hashing import scramble
from ..settings import PAIR_SPECIALS, PairTask
from ..shard_reader import ShardReader
from ..tokenizer.words import Flags
from .packing import Piece, Ring

IS_NEXT, IS_NOT_NEXT = 0, 1  # the labels of BERT in `transformers`
_REACH = 2_048  # the number of tokens searched on each side
_TRIES = 8


class Pair(NamedTuple):
    first: Piece
    second: Piece
    label: int


def shortest_segment(seq_len: int) -> int:
    return min(8, seq_len // 8)


def max_pairs(seq_len: int) -> int:
    return seq_len // (2 * shortest_segment(seq_len) + PAIR_SPECIALS)


def make_pair(piece: Piece, ring: Ring, task: PairTask, seq_len: int, seed: int) -> Pair | None:
    """Return a positive or negative pair, or None if the piece has no usable sentence boundary or no negative."""
    margin = shortest_segment(seq_len)
    if piece.length < 2 * margin or not len(cuts := _boundaries(piece.shard, piece.begin + margin, piece.end - margin)):
        return None
    cut = int(cuts[scramble(seed) % len(cuts)])
    positive = Pair(piece.resliced(piece.begin, cut), piece.resliced(cut, piece.end), IS_NEXT)
    negative = _swapped(positive) if task == "sop" else _random_negative(positive, ring, scramble(seed + 1))
    return negative and (positive if scramble(seed + 2) & 1 else negative)


def _swapped(positive: Pair) -> Pair | None:
    """Build the SOP negative: extend both segments to whole sentences, swap them, and trim their outer ends again."""
    first, second, _ = positive
    starts = _boundaries(first.shard, max(0, first.begin - _REACH), first.begin)
    ends = _boundaries(second.shard, second.end, min(second.shard.token_count, second.end + _REACH))
    if not len(starts) or not len(ends):
        return None
    start, end = int(starts[-1]), int(ends[0])
    return Pair(second.resliced(end - second.length, end), first.resliced(start, start + first.length), IS_NOT_NEXT)


def _random_negative(positive: Pair, ring: Ring, seed: int) -> Pair | None:
    """Build the NSP negative. Its second segment matches the true one in length and in how it starts and ends."""
    first, second, _ = positive
    length, ends_a_sentence = second.length, _is_boundary(second.shard, second.end, second.end)[0]
    for attempt in range(_TRIES):
        area = ring.around(scramble(seed + attempt), _REACH + length)
        marks = _is_boundary(area.shard, area.begin, area.end)
        offsets = area.shard.offsets(area.shard.document_at(area.begin), area.length + 2)
        starts = area.begin + np.flatnonzero(marks[:-length] & (marks[length:] == ends_a_sentence))
        following = offsets.searchsorted(starts, "right")
        begins, ends = offsets[following - 1], offsets[following]
        fits = (starts > begins) & (starts + length <= ends)  # inside one document, but not at its start
        if area.shard_number == second.shard_number:
            fits &= (second.begin < begins) | (second.begin >= ends)
        if len(found := starts[fits]):
            start = int(found[scramble(seed + _TRIES) % len(found)])
            return Pair(first, area.resliced(start, start + length), IS_NOT_NEXT)
    return None


def _is_boundary(shard: ShardReader, first: int, last: int) -> Flags:
    """Flag the sentence boundaries from index `first` to `last` inclusive. The end of the shard counts as one."""
    if last < shard.token_count:
        return shard.flags(shard.layout.sentence_starts, first, last + 1)
    return np.append(shard.flags(shard.layout.sentence_starts, first, last), True)


def _boundaries(shard: ShardReader, first: int, last: int) -> NDArray[np.intp]:
    return first + np.flatnonzero(_is_boundary(shard, first, last))
