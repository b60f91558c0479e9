"""Convert the configuration and the tensors of a `transformers` model to ours."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

import torch
from torch import Tensor
from transformers import PretrainedConfig

from .settings import LOCAL_RADIUS, ROBERTA_FAMILY, Arch, ModelSettings
from .to_hf import hf_class, hf_names, layer_types

HEADS = {"mlm.": "masked-token head", "pair.pooler.": "pooler", "pair.classifier.": "next-sentence head"}
_REQUIRED = {"tie_word_embeddings": True, "is_decoder": False, "add_cross_attention": False}
_REQUIRED_OF_BERT = {"hidden_act": "gelu", "activation": "gelu", "position_embedding_type": "absolute"}
_REQUIRED_OF_MODERN = {
    "hidden_activation": "gelu",
    "classifier_activation": "gelu",
    "local_attention": 2 * LOCAL_RADIUS,
    "decoder_bias": True,
    **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
}


class Unsupported(Exception):
    """A model that cannot be imported. The message completes the sentence "The model ..."."""


def settings_of(config: PretrainedConfig, name: str) -> ModelSettings:
    archs: dict[str, Arch] = {hf_class(arch).config_class.model_type: arch for arch in get_args(Arch)}
    if config.model_type not in archs:
        raise Unsupported(f"is of the type {config.model_type}, and not one of {', '.join(archs)}")
    arch = archs[config.model_type]
    own = {"modern": _modern, "distilbert": _distilbert}.get(arch, _bert)(config)
    settings = ModelSettings(
        init_from=name,
        arch=arch,
        layers=config.num_hidden_layers,
        hidden=config.hidden_size,
        heads=config.num_attention_heads,
        **own,
    )
    required: dict[str, object] = {**_REQUIRED, **(_REQUIRED_OF_MODERN if settings.modern else _REQUIRED_OF_BERT)}
    if settings.modern:
        required["layer_types"] = layer_types(settings)
    for key, value in required.items():
        if getattr(config, key, value) != value:
            raise Unsupported(f"has {key}={getattr(config, key)}, and only {value} is supported")
    return settings


def _distilbert(config: Any) -> dict[str, Any]:
    return {
        "intermediate": config.hidden_dim,
        "max_positions": config.max_position_embeddings,
        "dropout": config.dropout,
    }


def _bert(config: Any) -> dict[str, Any]:
    offset = config.pad_token_id + 1 if config.model_type in ROBERTA_FAMILY else 0
    return {
        "intermediate": config.intermediate_size,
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
        "intermediate": config.intermediate_size,
        "max_positions": config.max_position_embeddings,
        "rope_base": rope["full_attention"]["rope_theta"],
        "local_rope_base": rope["sliding_attention"]["rope_theta"],
        "norm_eps": config.norm_eps,
        "dropout": config.attention_dropout,
    }


def from_hf_tensors(
    source: Mapping[str, Tensor], missing: Collection[str], names: Collection[str], arch: Arch
) -> tuple[dict[str, Tensor], list[str]]:
    """Convert the source's tensors to our `names`, and list the heads it lacks. A partly present head is an error."""
    lacking = {name: gone for name in names if (gone := [part for part in hf_names(name, arch) if part in missing])}
    absent_heads = []
    for prefix in HEADS:
        if (own := [name for name in names if name.startswith(prefix)]) and all(name in lacking for name in own):
            absent_heads.append(prefix)
            lacking = {name: gone for name, gone in lacking.items() if name not in own}
    if lacking:
        raise Unsupported(f"lacks {next(iter(lacking.values()))[0]} ({len(lacking)} tensors in all)")
    present = (name for name in names if not name.startswith(tuple(absent_heads)))
    tensors = {name: torch.cat([source[part] for part in hf_names(name, arch)]) for name in present}
    return tensors, [HEADS[prefix] for prefix in absent_heads]
