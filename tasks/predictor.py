"""Run a task model on examples. `predict`, `evaluate`, fine-tuning and the server all use this module."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from ..common.errors import UserError
from .decoding import class_probabilities, decode_all
from .examples import Example, Prediction, Turn
from .kinds.kind import Scored
from .models.neighbours import Vectors
from .models.task_model import TaskModel
from .scores import score
from .slots.values import load_parsers
from .windows import Output, Window, WindowLogits, Windows

CHUNK = 2_048  # examples that are sorted by length together
# The most tokens in one forward pass, and the most padding tokens before an extra pass is faster.
CPU_LIMITS, GPU_LIMITS = (512, 16), (16_384, 4_096)


class Predictor:
    def __init__(self, model: TaskModel) -> None:
        self.model, self.windows = model, Windows(model.tokenizer, model.spec)
        if model.spec.slot_schema:
            load_parsers(model.spec.slot_schema)

    def predict(self, examples: Sequence[Example], top: int = 0) -> list[Prediction]:
        """With `top`, each prediction also lists that many of the likeliest classes."""
        self.check_top(top)
        return decode_all(examples, self.outputs(examples), self.model.spec, top)

    def score(self, examples: Sequence[Example]) -> Scored:
        return score(self.model.spec.kind, examples, self.predict(examples))

    def check_top(self, top: int) -> None:
        if top < 0 or (top and not self.model.kind.probabilities):
            raise UserError(
                f"top_k takes a number of classes of a classifier. This model is for {self.model.spec.kind}."
            )

    def checked(self, example: Example) -> Example:
        """Refuse an input that the model does not take. The first turn of a dialogue may be a bare text."""
        if self.model.kind.has_state:
            return replace(example, pair=example.pair or "", turn=example.turn or Turn())
        if example.turn is not None:
            raise UserError(f"system, state and offer are for a dialogue. This model is for {self.model.spec.kind}.")
        pairs = self.model.spec.pairs
        if pairs is not None and pairs != (example.pair is not None):
            names = " and ".join(self.model.kind.input_names)
            takes, got = (f"two texts ({names})", "one text") if pairs else ("one text", "two")
            raise UserError(f"The model takes {takes}, and got {got}.")
        return example

    def outputs(self, examples: Sequence[Example]) -> Iterator[Output]:
        for output, vector in self.outputs_and_vectors(examples, with_vectors=self.model.neighbours is not None):
            yield output._replace(distance=self.distance(output, vector))

    def distance(self, output: Output, vector: Vectors, rank: int = 0) -> float | None:
        """Return how far a text is from the training texts of its likeliest class in scope, or of the next one."""
        if not self.model.neighbours:
            return None
        probabilities = class_probabilities(output, self.model.spec).items()
        ranked = np.argsort([1 if name == self.model.spec.out_of_scope else -p for name, p in probabilities])
        return self.model.neighbours.distance(vector, int(ranked[rank])) if rank < len(ranked) else None

    def outputs_and_vectors(
        self, examples: Sequence[Example], with_vectors: bool = True
    ) -> Iterator[tuple[Output, Vectors]]:
        """The vector of a long text is the mean of its windows'."""
        for start in range(0, len(examples), CHUNK):
            encoded = list(map(self.windows.encode, examples[start : start + CHUNK]))
            results = iter(self._run([window for one in encoded for window in one.windows], with_vectors))
            for one in encoded:
                logits, vectors = zip(*islice(results, len(one.windows)), strict=True)
                yield Output(one, list(logits)), np.add.reduce(vectors) / len(vectors)

    @torch.inference_mode()
    def _run(self, windows: list[Window], with_vectors: bool) -> list[tuple[WindowLogits, Vectors]]:
        self.model.net.eval()
        by_index: dict[int, tuple[WindowLogits, Vectors]] = {}
        for batch in self._batches([len(window.ids) for window in windows]):
            inputs, no_vectors = self.windows.padded([windows[index] for index in batch]), torch.empty(len(batch), 0)
            logits, vectors = (
                self.model.logits_and_vectors(inputs) if with_vectors else (self.model.logits(inputs), no_vectors)
            )
            if logits.isnan().any():
                raise UserError("The model outputs NaN, so its weights are broken. Retrain with a lower optimizer.lr.")
            by_index.update(zip(batch, zip(logits.cpu().numpy(), vectors.cpu().numpy(), strict=True), strict=True))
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
