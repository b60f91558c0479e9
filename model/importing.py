"""From a stock model's configuration and tensors to ours, and from there to more tokens and more positions."""

import cmath
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast, get_args

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PretrainedConfig

from .settings import LOCAL_RADIUS, Arch, Extension, ModelSettings
from .stock import OUTPUT_BIAS, POSITIONS, TOKENS, layer_types, stock_names, twin_class

HEADS = {"mlm.": "masked-token head", "pair.pooler.": "pooler", "pair.classifier.": "next-sentence head"}
_ANGLES_FOR_EACH, _ROWS_COMPARED = 8, 64
_COPY_COSINE = 0.9  # to the nearest old row; BERT's and RoBERTa's first turns have 0.55 to 0.85
_REQUIRED = {"tie_word_embeddings": True, "is_decoder": False, "add_cross_attention": False}
_REQUIRED_OF_BERT = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
_REQUIRED_OF_MODERN = {
    "hidden_activation": "gelu",
    "classifier_activation": "gelu",
    "local_attention": 2 * LOCAL_RADIUS,
    "decoder_bias": True,
    **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
}


class Unsupported(Exception):
    """Its message completes "The model ..."."""


def settings_of(config: PretrainedConfig, name: str) -> ModelSettings:
    archs: dict[str, Arch] = {twin_class(arch).config_class.model_type: arch for arch in get_args(Arch)}
    if config.model_type not in archs:
        raise Unsupported(f"is of the type {config.model_type}, and not one of {', '.join(archs)}")
    arch = archs[config.model_type]
    own = _modern(config) if arch == "modern" else _bert(config, roberta="roberta" in arch)
    settings = ModelSettings(
        init_from=name,
        arch=arch,
        layers=config.num_hidden_layers,
        hidden=config.hidden_size,
        heads=config.num_attention_heads,
        intermediate=config.intermediate_size,
        **own,
    )
    required: dict[str, object] = {**_REQUIRED, **(_REQUIRED_OF_MODERN if settings.modern else _REQUIRED_OF_BERT)}
    if settings.modern:
        required["layer_types"] = layer_types(settings)
    for key, value in required.items():
        if getattr(config, key, value) != value:
            raise Unsupported(f"has {key}={getattr(config, key)}, and only {value} is supported")
    return settings


def _bert(config: Any, roberta: bool) -> dict[str, Any]:
    offset = config.pad_token_id + 1 if roberta else 0
    return {
        "max_positions": config.max_position_embeddings - offset,
        "position_offset": offset,
        "segments": config.type_vocab_size,
        "norm_eps": config.layer_norm_eps,
        "dropout": config.hidden_dropout_prob,
    }


def _modern(config: Any) -> dict[str, Any]:
    rope = config.rope_parameters
    if kinds := {parameters["rope_type"] for parameters in rope.values()} - {"default"}:
        raise Unsupported(f"has rope_type={kinds.pop()}, and only default is supported")
    return {
        "max_positions": config.max_position_embeddings,
        "rope_base": rope["full_attention"]["rope_theta"],
        "local_rope_base": rope["sliding_attention"]["rope_theta"],
        "norm_eps": config.norm_eps,
        "dropout": config.attention_dropout,
    }


def our_tensors(
    stock: Mapping[str, Tensor], missing: Collection[str], names: Collection[str], arch: Arch
) -> tuple[dict[str, Tensor], list[str]]:
    """Those of `names` that the source has, and the heads that it lacks. A head is there whole, or not at all."""
    lacking = {name: gone for name in names if (gone := [twin for twin in stock_names(name, arch) if twin in missing])}
    absent = []
    for prefix in HEADS:
        if (own := [name for name in names if name.startswith(prefix)]) and all(name in lacking for name in own):
            absent.append(prefix)
            lacking = {name: gone for name, gone in lacking.items() if name not in own}
    if lacking:
        raise Unsupported(f"lacks {next(iter(lacking.values()))[0]} ({len(lacking)} tensors in all)")
    present = (name for name in names if not name.startswith(tuple(absent)))
    tensors = {name: torch.cat([stock[twin] for twin in stock_names(name, arch)]) for name in present}
    return tensors, [HEADS[prefix] for prefix in absent]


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
