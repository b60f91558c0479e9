"""Give an existing model's weights more tokens and more positions."""

import cmath
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from .settings import Extension, ModelSettings
from .to_hf import OUTPUT_BIAS, POSITIONS, TOKENS

_ANGLES_FOR_EACH, _ROWS_COMPARED = 8, 64
_COPY_COSINE = 0.9  # to the nearest old row; BERT's and RoBERTa's first turns have 0.55 to 0.85


def grow(
    fresh: dict[str, Tensor], source: Mapping[str, Tensor], settings: ModelSettings, pieces: Sequence[Sequence[int]]
) -> None:
    """Put the source into a new model's weights. The last ids are terms, each with the ids that it was split into."""
    known = len(fresh[OUTPUT_BIAS]) - len(pieces)
    for name, tensor in source.items():
        if name in (TOKENS, OUTPUT_BIAS):
            fresh[name][:known] = tensor[:known]
            for row, ids in enumerate(pieces, start=known):
                fresh[name][row] = tensor[list(ids)].mean(dim=0)
        elif name == POSITIONS:
            unused, table = tensor.tensor_split([settings.position_offset])
            fresh[name] = torch.cat((unused, extended(table, settings.max_positions, settings.extension)))
        else:
            fresh[name] = tensor


def extended(table: Tensor, length: int, method: Extension) -> Tensor:
    if method == "interpolate" and length > len(table):
        return F.interpolate(table.T[None], size=length, mode="linear", align_corners=True)[0].T.contiguous()
    # A learned table is much like a sum of waves. With the phases of all of them turned by one angle, neighbours
    # still know each other, and no row is mistaken for the one that it came from, as it would be in a plain copy.
    mean = table.mean(dim=0)
    waves = torch.fft.rfft(table - mean, dim=0)

    def turned(number: int) -> Tensor:
        turn = cmath.exp(2j * cmath.pi * _far_from_those_before(number))
        return cast(Tensor, torch.fft.irfft(waves * turn, len(table), dim=0))

    def is_a_copy(number: int) -> bool:
        """A table that was extended before holds some turns of itself already."""
        rows = turned(number)[:: max(1, len(table) // _ROWS_COMPARED)]
        return bool((F.normalize(rows) @ F.normalize(table - mean).T).amax(dim=1).mean() > _COPY_COSINE)

    blocks = -(-length // len(table)) - 1
    numbers = sorted(range(1, _ANGLES_FOR_EACH * blocks + 1), key=is_a_copy)[:blocks]
    return torch.cat([table, *(mean + turned(number) for number in numbers)])[:length]


def _far_from_those_before(number: int) -> float:
    """1/2, 1/4, 3/4, 1/8, ..."""
    bits = f"{number:b}"
    return int(bits[::-1], 2) / (1 << len(bits))
