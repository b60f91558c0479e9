"""Fit an existing model's weights to another vocabulary, another depth and more positions."""

import cmath
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from .settings import Extension, ModelSettings
from .to_hf import OUTPUT_BIAS, POSITIONS, TOKENS

_CANDIDATES_PER_BLOCK, _ROWS_COMPARED = 8, 64
_COPY_COSINE = 0.9  # the cosine to the nearest old row; BERT's and RoBERTa's first phase shifts give 0.55 to 0.85


def resized(
    fresh: dict[str, Tensor],
    source: Mapping[str, Tensor],
    old: ModelSettings,
    new: ModelSettings,
    pieces: Sequence[Sequence[int]],
) -> dict[str, Tensor]:
    """Fill a new model's `fresh` weights from `source`. Each of the last tokens starts as the mean of its `pieces`."""
    weights, known = dict(fresh), len(fresh[OUTPUT_BIAS]) - len(pieces)
    renumbered = {f"encoder.layers.{ours}.": f"encoder.layers.{its}." for ours, its in enumerate(kept_layers(old, new))}
    for name in fresh:
        source_name = re.sub(r"encoder\.layers\.\d+\.", lambda layer: renumbered.get(layer[0], layer[0]), name)
        if (tensor := source.get(source_name)) is None:
            continue
        if name in (TOKENS, OUTPUT_BIAS):
            weights[name][:known] = tensor[:known]
            for row, ids in enumerate(pieces, start=known):
                weights[name][row] = tensor[list(ids)].mean(dim=0)
        elif name == POSITIONS:
            unused = (tensor if new.position_offset == old.position_offset else fresh[name])[: new.position_offset]
            table = extended(tensor[old.position_offset :], new.max_positions, new.extension)
            weights[name] = torch.cat((unused, table))
        else:
            weights[name] = tensor
    if new.layers > old.layers:
        _pass_through(weights, range(old.layers, new.layers), new.pre_norm)
    return weights


def kept_layers(old: ModelSettings, new: ModelSettings) -> list[int]:
    """Choose the source's layers that the new model takes. docs/adapting.md has the measurements behind this.

    Taking the first ones of a Pre-LN model also keeps ModernBERT's pattern of global layers.
    """
    last = min(old.layers, new.layers) - 1
    return [layer if old.pre_norm else round(layer * (old.layers - 1) / max(1, last)) for layer in range(last + 1)]


def _pass_through(weights: dict[str, Tensor], layers: range, pre_norm: bool) -> None:
    """Make new layers hand their input on unchanged, so that the deeper model starts with its source's outputs."""
    for layer, module in product(layers, ("attention.out", "feed_forward.down")):
        weights[f"encoder.layers.{layer}.{module}.weight"].zero_()
    # A Post-LN layer still normalises, which changes nothing only if the scale and the shift come after the last one.
    for part in () if pre_norm else ("weight", "bias"):
        before, last = (f"encoder.layers.{layer}.feed_forward_norm.{part}" for layer in (layers[0] - 1, layers[-1]))
        weights[before], weights[last] = weights[last], weights[before]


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
