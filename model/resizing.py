"""Extend an existing model's weights to a larger vocabulary and to more positions."""

import cmath
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from .settings import Extension, ModelSettings
from .to_hf import OUTPUT_BIAS, POSITIONS, TOKENS

_CANDIDATES_PER_BLOCK, _ROWS_COMPARED = 8, 64
_COPY_COSINE = 0.9  # the cosine to the nearest old row; BERT's and RoBERTa's first phase shifts give 0.55 to 0.85


def grow(
    fresh: dict[str, Tensor], source: Mapping[str, Tensor], settings: ModelSettings, pieces: Sequence[Sequence[int]]
) -> None:
    """Copy `source` into a new model's weights. Added tokens come last, and each starts as the mean of its `pieces`."""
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
    # A learned table is close to a sum of sinusoids. Shifting all their phases by one angle keeps neighbouring
    # positions similar, and unlike a plain copy it keeps each new row distinct from the row that it came from.
    mean = table.mean(dim=0)
    spectrum = torch.fft.rfft(table - mean, dim=0)

    def phase_shifted(number: int) -> Tensor:
        shift = cmath.exp(2j * cmath.pi * _van_der_corput(number))
        return cast(Tensor, torch.fft.irfft(spectrum * shift, len(table), dim=0))

    def is_a_copy(number: int) -> bool:
        """Detect a shift that the table already contains, because it was extended before."""
        rows = phase_shifted(number)[:: max(1, len(table) // _ROWS_COMPARED)]
        return bool((F.normalize(rows) @ F.normalize(table - mean).T).amax(dim=1).mean() > _COPY_COSINE)

    blocks = -(-length // len(table)) - 1
    numbers = sorted(range(1, _CANDIDATES_PER_BLOCK * blocks + 1), key=is_a_copy)[:blocks]
    return torch.cat([table, *(mean + phase_shifted(number) for number in numbers)])[:length]


def _van_der_corput(number: int) -> float:
    """Return 1/2, 1/4, 3/4, 1/8, ...: each fraction is as far as possible from the earlier ones."""
    bits = f"{number:b}"
    return int(bits[::-1], 2) / (1 << len(bits))
