"""Convert our models to the `transformers` class of their architecture."""

import re
from collections.abc import Mapping
from typing import Any

import transformers
from torch import Tensor

from .settings import LOCAL_RADIUS, Arch, ModelSettings

TOKENS = "encoder.embeddings.tokens.weight"
POSITIONS = "encoder.embeddings.positions.weight"
OUTPUT_BIAS = "mlm.bias"

# These map our module names to those of `transformers`. {} is a layer number; a fused module maps to several.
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
_DISTILBERT_LAYER = "distilbert.transformer.layer.{}"
_MODULES: dict[Arch, dict[str, str]] = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "distilbert": {
        "encoder.embeddings.tokens": "distilbert.embeddings.word_embeddings",
        "encoder.embeddings.positions": "distilbert.embeddings.position_embeddings",
        "encoder.embeddings.norm": "distilbert.embeddings.LayerNorm",
        "encoder.layers.{}.attention.qkv": " ".join(f"{_DISTILBERT_LAYER}.attention.{part}_lin" for part in "qkv"),
        "encoder.layers.{}.attention.out": f"{_DISTILBERT_LAYER}.attention.out_lin",
        "encoder.layers.{}.attention_norm": f"{_DISTILBERT_LAYER}.sa_layer_norm",
        "encoder.layers.{}.feed_forward.up": f"{_DISTILBERT_LAYER}.ffn.lin1",
        "encoder.layers.{}.feed_forward.down": f"{_DISTILBERT_LAYER}.ffn.lin2",
        "encoder.layers.{}.feed_forward_norm": f"{_DISTILBERT_LAYER}.output_layer_norm",
        "mlm": "vocab_projector",
        "mlm.dense": "vocab_transform",
        "mlm.norm": "vocab_layer_norm",
    },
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
    "camembert": "CamembertForMaskedLM",
    "distilbert": "DistilBertForMaskedLM",
}


def hf_class(arch: Arch) -> Any:
    return getattr(transformers, _HF_CLASSES[arch])


def hf_names(name: str, arch: Arch) -> list[str]:
    """Name the `transformers` tensors that are concatenated to form one of ours."""
    module, _, kind = name.rpartition(".")
    templates = _MODULES[arch][re.sub(r"\d+", "{}", module)].split()
    return [template.format(*re.findall(r"\d+", module)) + f".{kind}" for template in templates]


def hf_tensors(tensors: Mapping[str, Tensor], arch: Arch, vocab_size: int) -> dict[str, Tensor]:
    """Rename our weights, or their gradients, for `transformers`, and drop the vocabulary's padding."""
    renamed: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if name == TOKENS:
            tensor = tensor[:vocab_size]
        names = hf_names(name, arch)
        renamed |= {hf_name: part.clone() for hf_name, part in zip(names, tensor.chunk(len(names)), strict=True)}
    return renamed


def to_hf_model(
    settings: ModelSettings, weights: Mapping[str, Tensor], *, pad: int, cls: int, sep: int
) -> transformers.PreTrainedModel:
    """Build the `transformers` model that holds `weights`, in fp32 and in evaluation mode."""
    vocab_size = len(weights[OUTPUT_BIAS])
    config = hf_class(settings.arch).config_class(
        vocab_size=vocab_size,
        hidden_size=settings.hidden,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.heads,
        max_position_embeddings=settings.position_offset + settings.max_positions,
        pad_token_id=pad,
        **(_modern_config(settings, cls, sep) if settings.modern else _bert_config(settings)),
        **({} if settings.has_pair_head else {"bos_token_id": cls, "eos_token_id": sep}),
    )
    model: transformers.PreTrainedModel = hf_class(settings.arch)(config)
    tensors = hf_tensors(weights, settings.arch, vocab_size)
    tensors |= {tied: tensors[source] for tied, source in model.all_tied_weights_keys.items()}
    model.load_state_dict(tensors)
    model.eval()
    return model


def layer_types(settings: ModelSettings) -> list[str]:
    return ["sliding_attention" if settings.is_local(layer) else "full_attention" for layer in range(settings.layers)]


def _bert_config(settings: ModelSettings) -> dict[str, Any]:
    if settings.arch == "distilbert":
        return {"hidden_dim": settings.intermediate, "dropout": settings.dropout, "attention_dropout": settings.dropout}
    return {
        "intermediate_size": settings.intermediate,
        "layer_norm_eps": settings.eps,
        "type_vocab_size": settings.segments,
        "hidden_dropout_prob": settings.dropout,
        "attention_probs_dropout_prob": settings.dropout,
    }


def _modern_config(settings: ModelSettings, cls: int, sep: int) -> dict[str, Any]:
    return {
        "intermediate_size": settings.intermediate,
        "norm_eps": settings.eps,
        "classifier_pooling": "mean",  # no objective here trains [CLS] to summarise its sequence
        "embedding_dropout": settings.dropout,
        "attention_dropout": settings.dropout,
        "mlp_dropout": settings.dropout,
        "local_attention": 2 * LOCAL_RADIUS,
        "layer_types": layer_types(settings),
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": settings.rope_base},
            "sliding_attention": {"rope_type": "default", "rope_theta": settings.local_rope_base},
        },
        # The default ids assume ModernBERT's 50k vocabulary.
        "cls_token_id": cls,
        "sep_token_id": sep,
    }
