"""Cut examples of any length into overlapping windows that a model can take."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from ..data.tokenizer.load import cleaning_of, document_backend, plain_backend
from ..data.tokenizer.lost_text import LostText
from ..data.tokenizer.text_encoder import TextEncoder
from .examples import Example, Span
from .kinds import get_kind
from .models.spec import Spec


class Window(NamedTuple):
    ids: list[int]
    segments: list[int]
    tokens: range  # which tokens of the example's last text it holds; tags and answer spans refer to that text
    first: int  # the index in `ids` of the first of those tokens


class Encoded(NamedTuple):
    windows: list[Window]
    offsets: list[Span]  # the character span of each token of the example's last text
    of_first_text: "Encoded | None" = None  # in a pair: the same windows, but with the tokens of the first text

    def tokens_of(self, span: Span) -> range:
        start = bisect_right(self.offsets, span[0], key=itemgetter(1))
        return range(start, bisect_left(self.offsets, span[1], key=itemgetter(0)))


WindowLogits = NDArray[np.float32]


class Output(NamedTuple):
    """A model's logits for one example, before decoding and calibration."""

    encoded: Encoded
    windows: list[WindowLogits]
    distance: float | None = None  # from the training texts, if the model knows its scope


class Windows:
    """Tokenizes examples into windows. A literal "[SEP]" in a text is ordinary text, not a special token."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, spec: Spec) -> None:
        self._spec, self._cleaning, self._pad = spec, cleaning_of(tokenizer), tokenizer.pad_token_id
        self._embeds = get_kind(spec.kind).embeds
        # An embedder must give the vectors that sentence-transformers gives, and some are meant to read title[SEP]body.
        self._backend = plain_backend(tokenizer) if self._embeds else document_backend(tokenizer, spec.whole_markers)
        self._unknown = tokenizer.unk_token_id
        self._templates = {1: self._template(None), 2: self._template("b")}

    def encode(self, example: Example) -> Encoded:
        if self._embeds:
            texts = (text for text in (example.text, example.pair, example.negative) if text is not None)
            return Encoded(list(map(self._beginning, texts)), [])
        sides = [self._tokenize(text) for text in (example.text, example.pair) if text is not None]
        template = self._templates[len(sides)]
        room = self._spec.window - sum(side is None for side, _, _ in template)
        lengths = [len(ids) for ids, _ in sides]
        # The shorter of two texts stays whole if it takes no more than half of the window.
        rooms = [room] if len(sides) == 1 else [room - min(other, (room + 1) // 2) for other in reversed(lengths)]
        cuts = [self._cut(length, size) for length, size in zip(lengths, rooms, strict=True)]
        count, views = max(map(len, cuts)), [Encoded([], offsets) for _, offsets in sides]
        for number in range(count):
            parts = [cut[number * len(cut) // count] for cut in cuts]
            ids: list[int] = []
            segments: list[int] = []
            starts = {}
            for side, token, segment in template:
                piece = [token] if side is None else sides[side][0][parts[side].start : parts[side].stop]
                starts[side] = len(ids)
                ids += piece
                segments += [segment] * len(piece)
            for index, view in enumerate(views):
                view.windows.append(Window(ids, segments, parts[index], starts[index]))
        return views[-1]._replace(of_first_text=views[0] if len(views) > 1 else None)

    def lost_text(self, examples: Sequence[Example]) -> LostText:
        texts = [self._cleaning(text) for one in examples for text in (one.text, one.pair) if text]
        return TextEncoder(self._backend.to_str(), self._unknown).measure(texts)

    def padded(self, windows: Sequence[Window]) -> dict[str, Tensor]:
        width = max(len(window.ids) for window in windows)
        padding = [width - len(window.ids) for window in windows]
        rows = list(zip(windows, padding, strict=True))
        return {
            "input_ids": torch.tensor([window.ids + [self._pad] * count for window, count in rows]),
            "token_type_ids": torch.tensor([window.segments + [0] * count for window, count in rows]),
            "attention_mask": torch.tensor([[1] * (width - count) + [0] * count for count in padding]),
        }

    def _beginning(self, text: str) -> Window:
        """Return the one window that an embedder reads. Its `tokens` are all those of the text, which may be more."""
        text = self._cleaning(self._spec.prefix + text)
        ids = self._backend.encode(text.lower() if self._spec.lowercase else text, add_special_tokens=False).ids
        template = self._templates[1]
        kept = ids[: self._spec.window - len(template) + 1]
        window = [token for side, special, _ in template for token in ([special] if side is None else kept)]
        return Window(window, [0] * len(window), range(len(ids)), 0)

    def is_cut(self, encoded: Encoded) -> bool:
        room = self._spec.window - len(self._templates[1]) + 1
        return self._embeds and any(len(window.tokens) > room for window in encoded.windows)

    def _template(self, pair: str | None) -> list[tuple[int | None, int, int]]:
        """Return the tokenizer's input layout as slots of (index of the text or None if special, token id, segment)."""
        probe = self._backend.encode("a", pair)
        slots = list(zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True))
        return [slot for i, slot in enumerate(slots) if slot[0] is None or not i or slots[i - 1][0] != slot[0]]

    def _tokenize(self, text: str) -> tuple[list[int], list[Span]]:
        cleaned = self._cleaning(text)
        if len(cleaned) == len(text) or not get_kind(self._spec.kind).per_token:
            encoding = self._backend.encode(cleaned, add_special_tokens=False)
            return encoding.ids, encoding.offsets
        # Cleaning changed the length, so map the offsets back to the original text.
        characters = list(map(self._cleaning, text))
        ends = list(accumulate(map(len, characters)))
        encoding = self._backend.encode("".join(characters), add_special_tokens=False)
        return encoding.ids, [(bisect_right(ends, a), bisect_left(ends, b) + 1) for a, b in encoding.offsets]

    def _cut(self, length: int, room: int) -> list[range]:
        """Cover `length` tokens with evenly spaced ranges of `room` tokens."""
        if length <= room:
            return [range(length)]
        gaps = math.ceil((length - room) / max(1, room - round(self._spec.overlap * room)))
        return [range(start, start + room) for start in ((length - room) * gap // gaps for gap in range(gaps + 1))]
