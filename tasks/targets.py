"""What each window of an example should give, and the loss against that."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.errors import UserError
from ..data.masking import NO_LABEL
from .examples import Example, inside
from .settings import Kind
from .spec import Spec
from .windows import Encoded, Window, Windows


class Lesson(NamedTuple):
    window: Window
    target: Any  # a class, an amount, a tag for each place, or an answer's first and last place


def lessons_of(example: Example, encoded: Encoded, spec: Spec, numbers: dict[str, int]) -> Iterator[Lesson]:
    """Each window of a long text has the text's label. One without the whole answer points at its place 0."""
    if spec.kind in ("classification", "regression"):
        target = example.label if spec.kind == "regression" else numbers[str(example.label)]
        yield from (Lesson(window, target) for window in encoded.windows)
    elif spec.kind == "tagging":
        tags = [NO_LABEL] * len(encoded.offsets)
        # Backwards, so that a token which holds several words has the first one's tag.
        for word, tag in reversed(list(zip(example.word_spans(), example.tags or (), strict=True))):
            for count, token in enumerate(encoded.tokens_of(word)):
                tags[token] = numbers.get(inside(tag) if count else tag, NO_LABEL)
        for window in encoded.windows:
            yield Lesson(window, [NO_LABEL] * window.first + tags[window.tokens.start : window.tokens.stop])
    else:
        tokens = answer_tokens(example, encoded)
        for window in encoded.windows:
            shift = window.first - window.tokens.start
            whole = tokens and tokens[0] in window.tokens and tokens[-1] in window.tokens
            yield Lesson(window, (tokens[0] + shift, tokens[-1] + shift) if whole else (0, 0))


def answer_tokens(example: Example, encoded: Encoded) -> range:
    if not example.answers:
        return range(0)
    for text, start in example.answers:
        if start is not None:
            return encoded.tokens_of((start, start + len(text)))
    raise UserError(
        f"In the training file, {example.place}: the answer {example.answers[0].text[:60]!r} is not in its context. "
        "Mend or remove it."
    )


def collate(windows: Windows, kind: Kind, lessons: Sequence[Lesson]) -> dict[str, Tensor]:
    batch, targets = windows.padded([lesson.window for lesson in lessons]), [lesson.target for lesson in lessons]
    if kind == "tagging":
        targets = [tags + [NO_LABEL] * (batch["input_ids"].shape[1] - len(tags)) for tags in targets]
    return batch | {"labels": torch.tensor(targets)}


def loss_of(kind: Kind, logits: Tensor, labels: Tensor) -> Tensor:
    if kind == "regression":
        return F.mse_loss(logits[:, 0], labels)
    if kind == "tagging":
        summed = F.cross_entropy(logits.mT, labels, ignore_index=NO_LABEL, reduction="sum")
        return summed / (labels != NO_LABEL).sum().clamp(min=1)
    return F.cross_entropy(logits, labels)  # for an answer, over the places
