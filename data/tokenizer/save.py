"""Save a tokenizer so that `transformers` 4.57 and 5 read it alike."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, normalizers
from transformers import PreTrainedTokenizerFast

# Both versions build these classes alike. Any other is saved as the generic class, which takes tokenizer.json as it is.
_PORTABLE_CLASSES = ("BertTokenizer", "RobertaTokenizer", "XLMRobertaTokenizer")


def save_tokenizer(tokenizer: PreTrainedTokenizerFast, folder: Path, token_type_ids: bool | None = None) -> None:
    """`token_type_ids` says whether the tokenizer is to return those. By default it does as it did before."""
    if token_type_ids is None:
        token_type_ids = "token_type_ids" in tokenizer.model_input_names
    tokenizer.save_pretrained(folder)
    with edited_json(folder / "tokenizer_config.json") as config:
        if config["tokenizer_class"] not in _PORTABLE_CLASSES:
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
        config["model_input_names"] = ["input_ids", *["token_type_ids"] * token_type_ids, "attention_mask"]
        if isinstance(config.get("extra_special_tokens"), list):  # 4.57 takes only named tokens under this key
            config["additional_special_tokens"] = config.pop("extra_special_tokens")
        config |= _backend_options(tokenizer.backend_tokenizer)


@contextmanager
def edited_json(path: Path) -> Iterator[dict[str, Any]]:
    content = json.loads(path.read_bytes())
    yield content
    path.write_text(json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


def _backend_options(backend: Tokenizer) -> dict[str, Any]:
    """State the options for which a tokenizer class would otherwise depart from what tokenizer.json says."""
    options: dict[str, Any] = {}
    normalizer = backend.normalizer
    if isinstance(normalizer, normalizers.Sequence) and isinstance(backend.model, models.WordPiece) and len(normalizer):
        normalizer = normalizer[len(normalizer) - 1]  # for programs that name the class BertTokenizer themselves
    if isinstance(normalizer, normalizers.BertNormalizer):
        options["do_lower_case"], options["strip_accents"] = normalizer.lowercase, normalizer.strip_accents
        options["tokenize_chinese_chars"] = normalizer.handle_chinese_chars
    if hasattr(backend.pre_tokenizer, "add_prefix_space"):
        options["add_prefix_space"] = backend.pre_tokenizer.add_prefix_space
    if isinstance(backend.model, models.BPE):  # only 4.57 would drop the spaces before punctuation when decoding
        options["clean_up_tokenization_spaces"] = False
    return options
