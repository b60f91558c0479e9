"""Random source models that `transformers` alone has built, and runs that start from them."""

import torch
import transformers

from bertforge.data.stream.mixture import Mixture
from bertforge.hub.init_from import import_source
from bertforge.recipes.loader import load_settings

SHORT = (
    "data.seq_len=32 data.workers=0 train.steps=6 train.global_batch=4 train.precision=fp32 eval.rows=10 log.every=1"
)


def save_random(folder, tokenizer, name="BertForPreTraining", **changes):
    """Save a random model that is built by `transformers` alone."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    config = {"vocab_size": 500, "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
    config |= {"intermediate_size": 48, "max_position_embeddings": 160, "pad_token_id": 0}
    if name.startswith("Modern"):
        config |= {"cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3, "norm_eps": 1e-3}
        config |= {"global_rope_theta": 5_000.0, "local_rope_theta": 300.0}
    elif name.startswith("Distil"):
        config |= {"hidden_dim": config.pop("intermediate_size")}
    else:
        config |= {"layer_norm_eps": 1e-3, "type_vocab_size": 1 if "Roberta" in name else 2}
    model = kind(kind.config_class(**config | changes))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def continued(source, corpus, run_dir, changes=""):
    return load_settings(
        "continue", f"{SHORT} model.init_from={source} data.corpus={corpus.path} run.dir={run_dir} {changes}".split()
    )


def imported(source, corpus, changes=""):
    return import_source(continued(source, corpus, "nowhere", changes), Mixture.of(corpus))
