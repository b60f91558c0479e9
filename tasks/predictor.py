"""Run a task model on examples. `predict`, `evaluate`, fine-tuning and the server all use this module."""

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
# The most tokens in one forward pass, and the most padding tokens before an extra pass is faster.
CPU_LIMITS, GPU_LIMITS = (512, 16), (16_384, 4_096)


class Predictor:
    def __init__(self, model: TaskModel) -> None:
        self.model, self.windows = model, Windows(model.tokenizer, model.spec)

    def predict(self, examples: Sequence[Example], top: int = 0) -> list[Prediction]:
        """With `top`, each prediction also lists that many of the likeliest classes."""
        self.check_top(top)
        outputs = zip(examples, self.outputs(examples), strict=True)
        return [decode(example, output, self.model.spec, top) for example, output in outputs]

    def check_top(self, top: int) -> None:
        if top < 0 or (top and not self.model.kind.probabilities):
            raise UserError(
                f"top_k takes a number of classes of a classifier. This model is for {self.model.spec.kind}."
            )

    def check_input_count(self, example: Example) -> None:
        pairs = self.model.spec.pairs
        if pairs is not None and pairs != (example.pair is not None):
            names = " and ".join(self.model.kind.input_names)
            takes, got = (f"two texts ({names})", "one text") if pairs else ("one text", "two")
            raise UserError(f"The model takes {takes}, and got {got}.")

    def outputs(self, examples: Sequence[Example]) -> Iterator[Output]:
        for start in range(0, len(examples), CHUNK):
            encoded = list(map(self.windows.encode, examples[start : start + CHUNK]))
            logits = iter(self._run([window for one in encoded for window in one.windows]))
            yield from (Output(one, list(islice(logits, len(one.windows)))) for one in encoded)

    @torch.inference_mode()
    def _run(self, windows: list[Window]) -> list[WindowLogits]:
        self.model.net.eval()
        by_index: dict[int, WindowLogits] = {}
        for batch in self._batches([len(window.ids) for window in windows]):
            logits = self.model.logits(self.windows.padded([windows[index] for index in batch]))
            if logits.isnan().any():
                raise UserError("The model outputs NaN, so its weights are broken. Retrain with a lower optimizer.lr.")
            by_index.update(zip(batch, logits.cpu().numpy(), strict=True))
        return [by_index[index] for index in range(len(windows))]

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        max_tokens, max_padding = CPU_LIMITS if self.model.hf_model.device.type == "cpu" else GPU_LIMITS
        batch: list[int] = []
        padding = 0
        for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            width = lengths[batch[0] if batch else index]
            padding += width - lengths[index]
            if batch and (width * (len(batch) + 1) > max_tokens or padding > max_padding):
                yield batch
                batch, padding = [], 0
            batch.append(index)
        if batch:
            yield batch


def decode(example: Example, output: Output, spec: Spec, top: int = 0) -> Prediction:
    kind, (slope, shift) = get_kind(spec.kind), spec.platt
    prediction = kind.decode(example, output, spec)
    if top and kind.probabilities:
        probabilities = kind.probabilities(output, spec)
        likeliest = np.argsort(-probabilities, kind="stable")[:top]
        prediction["top"] = [{"label": spec.labels[at], "probability": float(probabilities[at])} for at in likeliest]
    if (slope, shift) != (1, 0):
        prediction["confidence"] = float(expit(slope * log_odds(prediction["confidence"]) + shift))
    return prediction


def log_odds(confidence: Any) -> Any:
    return logit(np.clip(confidence, 1e-9, 1 - 1e-9))
