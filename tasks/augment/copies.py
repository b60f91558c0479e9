"""Collect the generated copies of the training examples. They are made after the dev set has been set aside."""

from collections.abc import Iterator
from dataclasses import replace

from ..examples import Example
from ..settings import FinetuneSettings
from .paraphrases import paraphrased, text_key
from .perturb import Perturber
from .slot_values import ValueSwapper


def generated(examples: list[Example], dev: list[Example], settings: FinetuneSettings) -> list[Example]:
    """Each copy is marked with how it was made. One that happens to be a dev example is left out."""
    held_out = {_key(example) for example in dev}
    marked = (replace(copy, generated=how) for how, copies in _copies(examples, settings) for copy in copies)
    return [copy for copy in marked if _key(copy) not in held_out]


def _copies(examples: list[Example], settings: FinetuneSettings) -> Iterator[tuple[str, list[Example]]]:
    augment, seed = settings.augment, settings.run.seed + 1
    if augment.share is not None:  # 0 makes no copies, but shows a faulty file of synonyms before the training
        yield "typos", Perturber(augment, seed).copies(examples, augment.share)
    if augment.slot_values:
        yield "slot_values", ValueSwapper(examples, seed).copies(examples, augment.slot_values)
    if augment.paraphrases:
        yield "paraphrases", paraphrased(augment.paraphrases, settings.data.encoding, examples)


def _key(example: Example) -> tuple[str, str]:
    return text_key(example.text), text_key(example.pair or "")
