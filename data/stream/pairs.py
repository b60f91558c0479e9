"""Make a piece of a document into two segments that meet at a sentence boundary, for NSP or SOP.

A row cuts a piece anywhere, so its outer ends may be ragged. Both labels get the same lengths and the same chance
of a ragged end, and whether a piece can be a pair at all is settled before its label is drawn.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...common.hashing import scramble
from ..settings import PairTask
from ..shards import SENTENCE_STARTS, MappedShard
from ..tokenizer.words import Flags
from .packing import Piece, Ring

IS_NEXT, IS_NOT_NEXT = 0, 1  # as in stock BERT
PAIR_SPECIALS = 3
_REACH = 2_048  # tokens searched to either side
_TRIES = 8


class Pair(NamedTuple):
    first: Piece
    second: Piece
    label: int


def shortest_segment(seq_len: int) -> int:
    return min(8, seq_len // 8)


def most_pairs(seq_len: int) -> int:
    return seq_len // (2 * shortest_segment(seq_len) + PAIR_SPECIALS)


def make_pair(piece: Piece, ring: Ring, task: PairTask, seq_len: int, seed: int) -> Pair | None:
    """None if the piece has no sentence boundary well inside it, or no counterpart can be found."""
    margin = shortest_segment(seq_len)
    if piece.length < 2 * margin or not len(cuts := _boundaries(piece.shard, piece.begin + margin, piece.end - margin)):
        return None
    cut = int(cuts[scramble(seed) % len(cuts)])
    true = Pair(piece.moved(piece.begin, cut), piece.moved(cut, piece.end), IS_NEXT)
    false = _swapped(true) if task == "sop" else _with_a_stranger(true, ring, scramble(seed + 1))
    return false and (true if scramble(seed + 2) & 1 else false)


def _swapped(true: Pair) -> Pair | None:
    """The segments are completed to whole sentences, swapped, and cut to their lengths from the outside."""
    first, second, _ = true
    starts = _boundaries(first.shard, max(0, first.begin - _REACH), first.begin)
    ends = _boundaries(second.shard, second.end, min(len(second.shard.tokens), second.end + _REACH))
    if not len(starts) or not len(ends):
        return None
    start, end = int(starts[-1]), int(ends[0])
    return Pair(second.moved(end - second.length, end), first.moved(start, start + first.length), IS_NOT_NEXT)


def _with_a_stranger(true: Pair, ring: Ring, seed: int) -> Pair | None:
    """Like the true second segment, it is as long, starts a sentence but no document, and ends one or does not."""
    first, second, _ = true
    length, ends_a_sentence = second.length, _is_boundary(second.shard, second.end, second.end)[0]
    for attempt in range(_TRIES):
        area = ring.around(scramble(seed + attempt), _REACH + length)
        marks, offsets = _is_boundary(area.shard, area.begin, area.end), area.shard.offsets
        # Of the offsets' own type, or searchsorted would convert them all.
        starts = (area.begin + np.flatnonzero(marks[:-length] & (marks[length:] == ends_a_sentence))).astype(np.int32)
        following = offsets.searchsorted(starts, "right")
        begins, ends = offsets[following - 1], offsets[following]
        fits = (starts > begins) & (starts + length <= ends)
        if area.shard_number == second.shard_number:
            fits &= (second.begin < begins) | (second.begin >= ends)
        if len(found := starts[fits]):
            start = int(found[scramble(seed + _TRIES) % len(found)])
            return Pair(first, area.moved(start, start + length), IS_NOT_NEXT)
    return None


def _is_boundary(shard: MappedShard, first: int, last: int) -> Flags:
    """For the places from `first` to `last`, both included. The shard's end is one."""
    if last < len(shard.tokens):
        return shard.flags(SENTENCE_STARTS, first, last + 1)
    return np.append(shard.flags(SENTENCE_STARTS, first, last), True)


def _boundaries(shard: MappedShard, first: int, last: int) -> NDArray[np.intp]:
    return first + np.flatnonzero(_is_boundary(shard, first, last))
