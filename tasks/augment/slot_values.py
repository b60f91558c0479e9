"""Copy an example with each entity replaced by another of the same type."""

import random
from collections import defaultdict
from dataclasses import replace

from ...common.errors import UserError
from ..examples import Example, marks_entities
from ..kinds.entities import with_spans
from ..kinds.spans import Labelled, true_spans


class ValueSwapper:
    """Values come from examples of the same intent: a genre of music would make no sense as the genre of a book."""

    def __init__(self, examples: list[Example], seed: int) -> None:
        self._rng, found = random.Random(seed), defaultdict(set)
        if marks_entities({tag for example in examples for tag in example.tags or ()}):
            for example in examples:
                for slot, start, end in true_spans(example):
                    found[example.label, slot].add(example.text[start:end])
        if not found:
            raise UserError("augment.slot_values needs entities or slots, and this task has none. Leave it out.")
        self._values = {key: sorted(values) for key, values in found.items()}

    def copies(self, examples: list[Example], fraction: float) -> list[Example]:
        with_slots = [example for example in examples if true_spans(example)]
        whole, rest = divmod(round(fraction * len(with_slots)), len(with_slots))
        return list(map(self.swapped, whole * with_slots + self._rng.sample(with_slots, rest)))

    def swapped(self, example: Example) -> Example:
        text, spans, done = "", [], 0
        for slot, start, end in true_spans(example):
            value = self._rng.choice(self._values.get((example.label, slot), [example.text[start:end]]))
            text += example.text[done:start] + value
            spans.append(Labelled(slot, len(text) - len(value), len(text)))
            done = end
        return with_spans(replace(example, text=text + example.text[done:], words=None), spans)
