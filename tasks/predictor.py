"""From examples to answers. `predict`, `evaluate`, fine-tuning and the server all go through here."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, log_softmax, logit, rel_entr, softmax
from seqeval.metrics.sequence_labeling import get_entities

from ..data.errors import UserError
from .examples import OUTSIDE, Example, as_bio, inside, marks_entities
from .spec import Spec
from .task_model import TaskModel
from .windows import Encoded, Window, Windows

CHUNK = 2_048  # examples that are sorted by length together
# The most tokens in one pass, and the padding that is worth saving a pass for.
CPU_TOKENS, GPU_TOKENS = (512, 16), (16_384, 4_096)

Prediction = dict[str, Any]
Logits = NDArray[np.float32]


class Output(NamedTuple):
    """What a model makes of an example, before calibration."""

    encoded: Encoded
    windows: list[Logits]

    def pooled(self, spec: Spec) -> NDArray[np.float64]:
        """A window counts by how far it departs from the usual shares, so that many dull ones do not outvote it."""
        logits = np.array(self.windows, dtype=np.float64)
        weights = None
        if spec.kind == "classification" and len(logits) > 1:
            usual = spec.shares or [1 / len(spec.labels)] * len(spec.labels)
            weights = rel_entr(softmax(logits, axis=1), usual).sum(axis=1).clip(min=1e-9)
        return np.asarray(np.average(logits, axis=0, weights=weights))


class Predictor:
    def __init__(self, model: TaskModel) -> None:
        self.model, self.windows = model, Windows(model.tokenizer, model.spec)

    def predict(self, examples: Sequence[Example]) -> list[Prediction]:
        return [
            decode(example, output, self.model.spec)
            for example, output in zip(examples, self.outputs(examples), strict=True)
        ]

    def require_fit(self, example: Example) -> None:
        pairs = self.model.spec.pairs
        if pairs is not None and pairs != (example.pair is not None):
            two = "a question and its context" if self.model.spec.kind == "qa" else "two texts"
            raise UserError(
                f"The model takes {two}, and got one text." if pairs else "The model takes one text, and got two."
            )

    def outputs(self, examples: Sequence[Example]) -> Iterator[Output]:
        for start in range(0, len(examples), CHUNK):
            encoded = list(map(self.windows.encode, examples[start : start + CHUNK]))
            logits = iter(self._run([window for one in encoded for window in one.windows]))
            yield from (Output(one, list(islice(logits, len(one.windows)))) for one in encoded)

    @torch.inference_mode()
    def _run(self, windows: list[Window]) -> list[Logits]:
        self.model.net.eval()
        found: dict[int, Logits] = {}
        for batch in self._batches([len(window.ids) for window in windows]):
            logits = self.model.logits(self.windows.padded([windows[index] for index in batch]))
            if logits.isnan().any():
                raise UserError("The model gives NaN, so its weights are broken. Fine-tune at a lower optimizer.lr.")
            found.update(zip(batch, logits.cpu().numpy(), strict=True))
        return [found[index] for index in range(len(windows))]

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        most, padding_allowed = CPU_TOKENS if self.model.stock.device.type == "cpu" else GPU_TOKENS
        batch: list[int] = []
        padding = 0
        for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            width = lengths[batch[0] if batch else index]
            padding += width - lengths[index]
            if batch and (width * (len(batch) + 1) > most or padding > padding_allowed):
                yield batch
                batch, padding = [], 0
            batch.append(index)
        if batch:
            yield batch


def decode(example: Example, output: Output, spec: Spec) -> Prediction:
    if spec.kind == "regression":
        return {"value": float(output.pooled(spec)[0]), "confidence": None}
    if spec.kind == "classification":
        shares = softmax(output.pooled(spec) / spec.temperature)
        return {"label": spec.labels[int(shares.argmax())], "confidence": float(shares.max())}
    found = _entities(example, output, spec) if spec.kind == "tagging" else _answer(example, output, spec)
    slope, shift = spec.platt
    return found | {"confidence": float(expit(slope * log_odds(found["confidence"]) + shift))}


def log_odds(confidence: Any) -> Any:
    return logit(np.clip(confidence, 1e-9, 1 - 1e-9))


def _entities(example: Example, output: Output, spec: Spec) -> Prediction:
    """A word has its first token's tag, from the window that shows the most text around that token."""
    shares = np.zeros((len(output.encoded.offsets), len(spec.labels)))
    margins = np.full(len(shares), -1)
    for window, logits in zip(output.encoded.windows, output.windows, strict=True):
        places = np.arange(len(window.tokens))
        margin = np.minimum(places, places[::-1])
        better = margin > margins[places + window.tokens.start]
        tokens = places[better] + window.tokens.start
        shares[tokens], margins[tokens] = softmax(logits[places[better] + window.first], axis=-1), margin[better]
    words, tags, confidences, before = example.word_spans(), [], [], None
    for word in words:
        token = next(iter(output.encoded.tokens_of(word)), None)  # None for what the tokenizer drops
        tag = OUTSIDE if token is None else spec.labels[int(shares[token].argmax())]
        tags.append(inside(tag) if token == before else tag)  # one token may hold several Chinese characters
        confidences.append(1.0 if token is None else float(shares[token].max()))
        before = token
    if marks_entities(spec.labels):
        tags = list(map(as_bio, tags))
        found = get_entities(tags)
    else:
        found = [(tag, index, index) for index, tag in enumerate(tags) if tag != OUTSIDE]
    spans = ((label, words[first][0], words[last][1]) for label, first, last in found)
    entities = [
        {"text": example.text[start:end], "label": label, "start": start, "end": end} for label, start, end in spans
    ]
    return {"entities": entities, "tags": tags, "confidence": min(confidences, default=1.0)}


def _answer(example: Example, output: Output, spec: Spec) -> Prediction:
    """The span with the highest sum of logits in any window. Place 0 stands for "not in this window"."""
    spans, abstentions = [], []
    for window, logits in zip(output.encoded.windows, output.windows, strict=True):
        allowed = logits[[0, *range(window.first, window.first + len(window.tokens))]].astype(np.float64)
        shares = log_softmax(allowed, axis=0)
        abstentions.append((allowed[0].sum(), shares[0].sum()))
        for extra in range(min(spec.longest_answer, len(window.tokens))):
            sums = allowed[1 : len(allowed) - extra, 0] + allowed[1 + extra :, 1]
            first = int(sums.argmax())
            share = shares[1 + first, 0] + shares[1 + first + extra, 1]
            spans.append((sums[first], share, window.tokens[first], window.tokens[first + extra]))
    if not spans or (spec.may_abstain and min(abstentions)[0] > max(spans)[0]):
        return {"answer": "", "start": None, "end": None, "confidence": float(np.exp(min(abstentions)[1]))}
    _, share, first, last = max(spans)
    start, end = output.encoded.offsets[first][0], output.encoded.offsets[last][1]
    text = (example.pair or "")[start:end]
    start += len(text) - len(text.lstrip())
    return {
        "answer": text.strip(),
        "start": start,
        "end": start + len(text.strip()),
        "confidence": float(np.exp(share)),
    }
