"""From examples to answers. `predict`, `evaluate`, fine-tuning and the server all go through here."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit

from ..common.errors import UserError
from .examples import Example, Prediction
from .kinds import get_kind
from .models.spec import Spec
from .models.task_model import TaskModel
from .windows import Output, Window, WindowLogits, Windows

CHUNK = 2_048  # examples that are sorted by length together
# The most tokens in one pass, and the padding that is worth saving a pass for.
CPU_TOKENS, GPU_TOKENS = (512, 16), (16_384, 4_096)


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
            two = f"two texts ({' and '.join(self.model.kind.input_names)})"
            raise UserError(
                f"The model takes {two}, and got one text." if pairs else "The model takes one text, and got two."
            )

    def outputs(self, examples: Sequence[Example]) -> Iterator[Output]:
        for start in range(0, len(examples), CHUNK):
            encoded = list(map(self.windows.encode, examples[start : start + CHUNK]))
            logits = iter(self._run([window for one in encoded for window in one.windows]))
            yield from (Output(one, list(islice(logits, len(one.windows)))) for one in encoded)

    @torch.inference_mode()
    def _run(self, windows: list[Window]) -> list[WindowLogits]:
        self.model.net.eval()
        found: dict[int, WindowLogits] = {}
        for batch in self._batches([len(window.ids) for window in windows]):
            logits = self.model.logits(self.windows.padded([windows[index] for index in batch]))
            if logits.isnan().any():
                raise UserError("The model gives NaN, so its weights are broken. Fine-tune at a lower optimizer.lr.")
            found.update(zip(batch, logits.cpu().numpy(), strict=True))
        return [found[index] for index in range(len(windows))]

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        most, padding_allowed = CPU_TOKENS if self.model.hf_model.device.type == "cpu" else GPU_TOKENS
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
    found, (slope, shift) = get_kind(spec.kind).decode(example, output, spec), spec.platt
    if (slope, shift) != (1, 0):
        found["confidence"] = float(expit(slope * log_odds(found["confidence"]) + shift))
    return found


def log_odds(confidence: Any) -> Any:
    return logit(np.clip(confidence, 1e-9, 1 - 1e-9))
