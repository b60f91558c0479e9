"""The longest input that a `transformers` model takes."""

from transformers import PreTrainedModel, PreTrainedTokenizerFast


def longest_input(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> int:
    # Models such as RoBERTa number their positions from padding_idx + 1.
    unused = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1
    return int(min(getattr(model.config, "max_position_embeddings", 512) - unused, tokenizer.model_max_length))
