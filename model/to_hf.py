"""Each architecture's twin in stock `transformers`."""

import re
from collections.abc import Mapping
from typing import Any

import transformers
from torch import Tensor

from .settings import LOCAL_RADIUS, Arch, ModelSettings

TOKENS = "encoder.embeddings.tokens.weight"
POSITIONS = "encoder.embeddings.positions.weight"
OUTPUT_BIAS = "mlm.bias"

# Our module to the twin's. {} is a layer's number; a fused module has several.
_BERT_FAMILY = {
    "encoder.embeddings.tokens": "bert.embeddings.word_embeddings",
    "encoder.embeddings.positions": "bert.embeddings.position_embeddings",
    "encoder.embeddings.segments": "bert.embeddings.token_type_embeddings",
    "encoder.layers.{}.attention.qkv": (
        "bert.encoder.layer.{}.attention.self.query "
        "bert.encoder.layer.{}.attention.self.key "
        "bert.encoder.layer.{}.attention.self.value"
    ),
    "encoder.layers.{}.attention.out": "bert.encoder.layer.{}.attention.output.dense",
    "encoder.layers.{}.feed_forward.up": "bert.encoder.layer.{}.intermediate.dense",
    "encoder.layers.{}.feed_forward.down": "bert.encoder.layer.{}.output.dense",
    "mlm": "cls.predictions",
    "mlm.dense": "cls.predictions.transform.dense",
    "mlm.norm": "cls.predictions.transform.LayerNorm",
    "pair.pooler": "bert.pooler.dense",
    "pair.classifier": "cls.seq_relationship",
}
_BERT = {
    **_BERT_FAMILY,
    "encoder.embeddings.norm": "bert.embeddings.LayerNorm",
    "encoder.layers.{}.attention_norm": "bert.encoder.layer.{}.attention.output.LayerNorm",
    "encoder.layers.{}.feed_forward_norm": "bert.encoder.layer.{}.output.LayerNorm",
}
_ROBERTA = {
    **{ours: theirs.replace("bert.", "roberta.") for ours, theirs in _BERT.items() if ours.startswith("encoder.")},
    "mlm": "lm_head",
    "mlm.dense": "lm_head.dense",
    "mlm.norm": "lm_head.layer_norm",
}
_MODULES: dict[Arch, dict[str, str]] = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "preln": {
        **_BERT_FAMILY,
        "encoder.layers.{}.attention_norm": "bert.encoder.layer.{}.attention.ln",
        "encoder.layers.{}.feed_forward_norm": "bert.encoder.layer.{}.ln",
        "encoder.final_norm": "bert.encoder.ln",
    },
    "modern": {
        "encoder.embeddings.tokens": "model.embeddings.tok_embeddings",
        "encoder.embeddings.norm": "model.embeddings.norm",
        "encoder.layers.{}.attention_norm": "model.layers.{}.attn_norm",
        "encoder.layers.{}.attention.qkv": "model.layers.{}.attn.Wqkv",
        "encoder.layers.{}.attention.out": "model.layers.{}.attn.Wo",
        "encoder.layers.{}.feed_forward_norm": "model.layers.{}.mlp_norm",
        "encoder.layers.{}.feed_forward.up": "model.layers.{}.mlp.Wi",
        "encoder.layers.{}.feed_forward.down": "model.layers.{}.mlp.Wo",
        "encoder.final_norm": "model.final_norm",
        "mlm": "decoder",
        "mlm.dense": "head.dense",
        "mlm.norm": "head.norm",
    },
}
_HF_CLASSES: dict[Arch, str] = {
    "bert": "BertForPreTraining",
    "preln": "MegatronBertForPreTraining",
    "modern": "ModernBertForMaskedLM",
    "roberta": "RobertaForMaskedLM",
    "xlm-roberta": "XLMRobertaForMaskedLM",
}


def hf_class(arch: Arch) -> Any:
    return getattr(transformers, _HF_CLASSES[arch])


def hf_names(name: str, arch: Arch) -> list[str]:
    """The twin's tensors that, one after another, make up one of ours."""
    module, _, kind = name.rpartition(".")
    twins = _MODULES[arch][re.sub(r"\d+", "{}", module)].split()
    return [twin.format(*re.findall(r"\d+", module)) + f".{kind}" for twin in twins]


def hf_tensors(tensors: Mapping[str, Tensor], arch: Arch, vocab_size: int) -> dict[str, Tensor]:
    """Our weights, or their gradients, under the twin's names and without the vocabulary's padding."""
    renamed: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if name == TOKENS:
            tensor = tensor[:vocab_size]
        twins = hf_names(name, arch)
        renamed |= {twin: part.clone() for twin, part in zip(twins, tensor.chunk(len(twins)), strict=True)}
    return renamed


def to_hf_model(
    settings: ModelSettings, weights: Mapping[str, Tensor], *, pad: int, cls: int, sep: int
) -> transformers.PreTrainedModel:
    """The twin holding `weights`, in fp32 and in evaluation mode."""
    vocab_size = len(weights[OUTPUT_BIAS])
    config = hf_class(settings.arch).config_class(
        vocab_size=vocab_size,
        hidden_size=settings.hidden,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.heads,
        intermediate_size=settings.intermediate,
        max_position_embeddings=settings.position_offset + settings.max_positions,
        pad_token_id=pad,
        **(_modern_config(settings, cls, sep) if settings.modern else _bert_config(settings)),
        **({} if settings.has_pair_head else {"bos_token_id": cls, "eos_token_id": sep}),
    )
    twin: transformers.PreTrainedModel = hf_class(settings.arch)(config)
    tensors = hf_tensors(weights, settings.arch, vocab_size)
    tensors |= {tied: tensors[source] for tied, source in twin.all_tied_weights_keys.items()}
    twin.load_state_dict(tensors)
    twin.eval()
    return twin


def layer_types(settings: ModelSettings) -> list[str]:
    return ["sliding_attention" if settings.is_local(layer) else "full_attention" for layer in range(settings.layers)]


def _bert_config(settings: ModelSettings) -> dict[str, Any]:
    return {
        "layer_norm_eps": settings.eps,
        "type_vocab_size": settings.segments,
        "hidden_dropout_prob": settings.dropout,
        "attention_probs_dropout_prob": settings.dropout,
    }


def _modern_config(settings: ModelSettings, cls: int, sep: int) -> dict[str, Any]:
    return {
        "norm_eps": settings.eps,
        "classifier_pooling": "mean",  # no objective here trains [CLS] to sum up its sequence
        "embedding_dropout": settings.dropout,
        "attention_dropout": settings.dropout,
        "mlp_dropout": settings.dropout,
        "local_attention": 2 * LOCAL_RADIUS,
        "layer_types": layer_types(settings),
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": settings.rope_base},
            "sliding_attention": {"rope_type": "default", "rope_theta": settings.local_rope_base},
        },
        # The defaults are ids in a 50k vocabulary.
        "cls_token_id": cls,
        "sep_token_id": sep,
    }
