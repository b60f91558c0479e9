"""Save a model with its tokenizer, so that `transformers` 4.57 and 5 give the same token ids and logits."""

from pathlib import Path
from typing import Any

from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from ...data.tokenizer.save import edited_json, save_tokenizer


def takes_token_type_ids(config: PretrainedConfig) -> bool:
    return getattr(config, "type_vocab_size", 1) > 1


def save_model(hf_model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    hf_model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder, takes_token_type_ids(hf_model.config))
    with edited_json(folder / "config.json") as config:
        config.pop("tokenizer_class", None)  # a source's stale entry must not contradict tokenizer_config.json
        if config["model_type"] == "modernbert":
            config |= _older_modernbert_keys(config)


def _older_modernbert_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Repeat `rope_parameters` and `layer_types` in the keys that 4.57 reads. It would silently use its defaults."""
    global_rope, local_rope = (dict(config["rope_parameters"][f"{kind}_attention"]) for kind in ("full", "sliding"))
    keys = {"global_rope_theta": global_rope.pop("rope_theta"), "local_rope_theta": local_rope.pop("rope_theta")}
    if global_rope == local_rope and global_rope["rope_type"] != "default":
        keys["rope_scaling"] = global_rope
    is_global = [kind == "full_attention" for kind in config["layer_types"]]
    layers = range(len(is_global))
    periods = (period for period in range(1, len(layers) + 1) if is_global == [n % period == 0 for n in layers])
    # 4.57 has no keys for an irregular pattern or for two kinds of scaling. With None, it fails to load such a model.
    keys["global_attn_every_n_layers"] = next(periods, None) if global_rope == local_rope else None
    return keys
