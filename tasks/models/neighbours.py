"""The vectors of a classifier's training texts, which tell how far a new text is from all that it has seen."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from ...common.errors import UserError

NEIGHBOURS = "neighbours.safetensors"
NEAREST = 3
SMALLEST_DISTANCE = 0.003  # below it, texts are as good as equal
# Some classes are tighter than others. Only this much of that is corrected, as a few rows measure it badly.
OWN_SCALE = 0.5

Vectors = NDArray[np.float32]


def text_vectors(hidden_states: Sequence[Tensor], attention_mask: Tensor) -> Tensor:
    """Join what the head reads, the last layer's first token, with the mean of the tokens before that layer."""
    length, (before, last) = attention_mask.shape[1], hidden_states[-2:]
    prompt_tokens = before.shape[1] - length
    first = last[:, prompt_tokens if last.shape[1] > 1 else 0]
    total = (before[:, prompt_tokens:] * attention_mask[..., None]).sum(dim=1)
    return torch.cat((F.normalize(first.float()), F.normalize(total.float())), dim=1)


class Neighbours(NamedTuple):
    centre: Vectors
    vectors: NDArray[np.float16]  # centred, of length 1, and sorted by class
    ends: NDArray[np.int64]  # the index at which each class ends
    usual: Vectors  # for each class, the mean distance of a row from the others, less the mean of all classes

    @classmethod
    def of(cls, vectors: Vectors, classes: NDArray[np.int64], class_count: int) -> Self:
        centre, ends = vectors.mean(axis=0), np.bincount(classes, minlength=class_count).cumsum()
        rows = _unit(vectors[classes.argsort(kind="stable")] - centre)
        usual = np.full(class_count, np.nan, np.float32)
        for number, own in enumerate(np.split(rows, ends[:-1])):
            if len(own) > 1:
                usual[number] = _log_distance(np.sort(own @ own.T)[:, :-1]).mean()
        known = usual[~np.isnan(usual)]
        return cls(centre, rows.astype(np.float16), ends, np.nan_to_num(usual - known.sum() / max(1, len(known))))

    def distance(self, vector: Vectors, number: int) -> float | None:
        """Return the log of the cosine distance to the nearest rows of the class with that number, if it has rows."""
        own = torch.from_numpy(self.vectors[self.ends[number - 1] if number else 0 : self.ends[number]])
        cosines = (own.float() @ torch.from_numpy(_unit(vector - self.centre))).numpy()
        return float(_log_distance(np.sort(cosines)) - OWN_SCALE * self.usual[number]) if len(own) else None

    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(part.tobytes() for part in self)).hexdigest()

    def save(self, folder: Path) -> None:
        save_file(self._asdict(), folder / NEIGHBOURS)

    @classmethod
    def load(cls, folder: Path, fingerprint: str) -> Self:
        with suppress(OSError, SafetensorError, TypeError):
            if (loaded := cls(**load_file(folder / NEIGHBOURS))).fingerprint() == fingerprint:
                return loaded
        raise UserError(f"{folder / NEIGHBOURS} is missing or damaged. Copy the model again.")


def _unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


def _log_distance(sorted_cosines: Vectors) -> Vectors:
    return np.asarray(np.log(1 + SMALLEST_DISTANCE - sorted_cosines[..., -NEAREST:].mean(axis=-1)))
