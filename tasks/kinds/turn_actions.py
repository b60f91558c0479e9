"""What a turn can do to a slot, as the outputs of a tagger's head: their targets, their loss and their decoding.

Each slot has one softmax over all pairs of a token and an action, so a single word can decide it. The actions are:
keep the value, clear it, "don't care", accept the system's offer, take a known value, or start a span at this token.
A second softmax finds the span's end. Several actions may lead to the right value, and the loss accepts any of them.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ..examples import WORD, Example, Turn, text_of, whole_words
from ..files.dialogues import DONT_CARE
from ..windows import Encoded, Window, WindowLogits
from .labels import label_key

SEPARATOR = "::"  # an output is named slot::action
KEEP, CLEAR, ACCEPT, START, END, KNOWN = "keep", "clear", "accept", "start", "end", "="
ACTIONS = (KEEP, CLEAR, DONT_CARE, ACCEPT, START, END)
LONGEST_SPAN = 30  # tokens

Outputs = dict[str, int]  # the index of each action of one slot
Cells = list[tuple[int | slice, int]]  # of a window's logits, by position and output
_ANYWHERE = slice(None)


class Choice(NamedTuple):
    """The target of one softmax."""

    outputs: list[int]
    length: int
    right: Cells


def outputs_by_slot(labels: list[str]) -> dict[str, Outputs]:
    slots: dict[str, Outputs] = defaultdict(dict)
    for index, label in enumerate(labels):
        slot, _, action = label.partition(SEPARATOR)
        slots[slot][action] = index
    return slots


def known_values(outputs: Outputs) -> dict[str, str]:
    """Return the value of each action that stands for one."""
    return {action: action.removeprefix(KNOWN) for action in outputs if action.startswith(KNOWN)}


def same(one: object, other: object) -> bool:
    return label_key(text_of(one)) == label_key(text_of(other)) if one and other else not one and not other


def choices(example: Example, encoded: Encoded, number: int, slot: str, outputs: Outputs) -> list[Choice]:
    """Return the targets for a slot in the window with that number. There are none if no action gives its value."""
    turn = example.turn or Turn()
    value, length = (turn.after or {}).get(slot), len(encoded.windows[number].ids)
    is_kept = same(value, turn.before.get(slot))
    texts = list(_texts(example, encoded))[: 1 if is_kept else 2]  # the user may say a value again
    pattern = whole_words(value if value and value != DONT_CARE else "")
    said = [(view, view.tokens_of(found.span())) for text, view in texts for found in pattern.finditer(text)]
    # The system's words count only if the user has not said the value.
    mentions = [(view.windows[number], tokens) for view, tokens in said if view is said[0][0] and tokens]
    spans = [
        (tokens[0] + window.first - window.tokens.start, tokens[-1] + window.first - window.tokens.start)
        for window, tokens in mentions
        if tokens[0] in window.tokens and tokens[-1] in window.tokens
    ]
    actions = [KEEP] if is_kept or (mentions and not spans) else []
    if spans or not actions:
        actions += [action for action, result in _results(turn, slot, outputs).items() if same(result, value)]
    right: Cells = [*((_ANYWHERE, outputs[action]) for action in actions), *((at, outputs[START]) for at, _ in spans)]
    possible = [outputs[action] for action in (KEEP, START, *_results(turn, slot, outputs))]
    ends: Cells = [(at, outputs[END]) for _, at in spans]
    return [one for one in (Choice(possible, length, right), Choice([outputs[END]], length, ends)) if one.right]


def collate(targets: list[list[Choice]], width: int) -> Tensor:
    """Number the softmaxes of each window from 1. A cell holds that number, with a plus sign if it is right."""
    outputs = 1 + max((max(choice.outputs) for choices in targets for choice in choices), default=0)
    cells = np.zeros((len(targets), width, outputs), dtype=np.int64)
    for row, choices in zip(cells, targets, strict=True):
        for number, choice in enumerate(choices, start=1):
            row[: choice.length, choice.outputs] = -number
            for position, output in choice.right:
                row[: choice.length][position, output] = number
    return torch.from_numpy(cells)


def loss(logits: Tensor, cells: Tensor) -> Tensor:
    most = 1 + 2 * logits.shape[-1] // len(ACTIONS)  # two softmaxes for each slot, and 0 for the cells of none
    logits, cells = logits[..., : cells.shape[-1]].flatten(1), cells.flatten(1)  # [window, position * output]

    def log_sums(numbers: Tensor) -> Tensor:
        sums = logits.new_zeros(len(logits), most)
        largest = sums.scatter_reduce(1, numbers, logits.detach(), "amax", include_self=False)
        sums = sums.scatter_add(1, numbers, (logits - largest.gather(1, numbers)).exp())
        return (sums.clamp(min=1).log() + largest)[:, 1:]  # an unused number has 0

    return (log_sums(cells.abs()) - log_sums(cells.clamp(min=0))).sum() / len(logits)


def outcomes(
    example: Example, encoded: Encoded, number: int, logits: WindowLogits, slot: str, outputs: Outputs
) -> tuple[float, list[tuple[str | None, float]]]:
    """Return the probability that a window keeps the slot, and that of each new value. None clears it."""
    results = _results(example.turn or Turn(), slot, outputs)
    logits = logits[: len(encoded.windows[number].ids)].astype(np.float64)
    kept, starts, *others = softmax(logits[:, [outputs[action] for action in (KEEP, START, *results)]]).T
    found = [(result, float(one.sum())) for result, one in zip(results.values(), others, strict=True)]
    ends = softmax(logits[:, outputs[END]])
    for text, view in _texts(example, encoded):
        if view.windows[number].tokens:
            found.append(_best_span(text, view, view.windows[number], starts, ends))
    return float(kept.sum()), found


def _best_span(text: str, view: Encoded, window: Window, starts: np.ndarray, ends: np.ndarray) -> tuple[str, float]:
    inside = slice(window.first, window.first + len(window.tokens))
    first = int(starts[inside].argmax())
    reachable = ends[inside][first : first + LONGEST_SPAN]
    last = first + int(reachable.argmax())
    start, end = view.offsets[window.tokens[first]][0], view.offsets[window.tokens[last]][1]
    words = [
        word
        for word in WORD.finditer(text, max(0, start - 100), end + 100)
        if word.end() > start and word.start() < end
    ]
    probability = float(starts[inside][first] * reachable.max() / max(reachable.sum(), 1e-30))
    return (text[words[0].start() : words[-1].end()], probability) if words else ("", 0.0)


def _texts(example: Example, encoded: Encoded) -> Iterator[tuple[str, Encoded]]:
    yield example.text, encoded.of_first_text or encoded
    if example.pair:
        yield example.pair, encoded


def _results(turn: Turn, slot: str, outputs: Outputs) -> dict[str, str | None]:
    """Return the actions that set a value without reading it from a text, each with that value."""
    offered = {ACCEPT: text_of(turn.offer[slot])} if turn.offer.get(slot) else {}
    return {CLEAR: None, DONT_CARE: DONT_CARE, **offered, **known_values(outputs)}
