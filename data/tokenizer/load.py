"""Open a `transformers` tokenizer, and describe it for code that cannot import `transformers`."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import transformers
from huggingface_hub import is_offline_mode
from safetensors import SafetensorError
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PretrainedConfig, PreTrainedTokenizerFast
from transformers.models.auto.tokenization_auto import get_tokenizer_config, tokenizer_class_from_name

from ...common.errors import UserError, suggestion
from ..manifest import Vocabulary
from .casing import casing_options
from .cleaning import NO_CLEANING, Cleaning
from .holes import filled_vocabulary, without_placeholders

# Everything that uses transformers imports this module. Silence it here, as bertforge prints its own messages.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_CLEANING_KEY = "bertforge_cleaning"  # a key of tokenizer_config.json, which transformers keeps through load and save


@contextmanager
def loading(name: str, kind: str) -> Iterator[None]:
    """Turn a failed `from_pretrained` into a UserError, and avoid looking up a mistyped folder on the Hub."""
    path = Path(name)
    hint = "" if path.exists() else suggestion(name, map(str, path.parent.glob("*")))
    if not path.exists() and (path.is_absolute() or name.startswith(".") or len(path.parts) > 2):
        raise UserError(f"The {kind} folder {name} does not exist.{hint}")
    try:
        yield
    except UnpicklingError as error:
        raise UserError(
            f"The weights of {name} are damaged, or hold more than tensors. Loading anything else could run code, so "
            "it is refused. Copy the model again, or get it as safetensors."
        ) from error
    except (OSError, ValueError, RuntimeError, EOFError, SafetensorError) as error:
        if not path.exists() and is_offline_mode():
            hint += " Hub access is off here: run `bertforge doctor` on the login node to download the source model."
        raise UserError(
            f"Cannot open {name} as a {kind} folder or Hub name.{hint} ({str(error).partition(os.linesep)[0]})"
        ) from error


def load_tokenizer(name: str) -> PreTrainedTokenizerFast:
    with loading(name, "tokenizer"):
        tokenizer = _fast_tokenizer(name)
        if options := _implied_options(name, tokenizer):
            tokenizer = _fast_tokenizer(name, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(
            f"{name} holds no vocabulary, such as tokenizer.json or vocab.txt. If it is a model, copy the files of "
            "its own tokenizer into it, because its weights fit no other."
        )
    missing = [role for role in ("pad", "cls", "sep", "mask") if getattr(tokenizer, f"{role}_token") is None]
    if missing:
        raise UserError(
            f"The tokenizer {name} has no {' or '.join(missing)} token. "
            "Use an encoder's tokenizer, or train one with `bertforge tokenizer`."
        )
    return tokenizer


def _fast_tokenizer(name: str, **options: Any) -> PreTrainedTokenizerFast:
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
    except (ImportError, ValueError) as error:
        # A Python tokenizer may fail for lack of its word segmenter, or because it is the source's own code.
        if python_class := _python_class_named_by(name):
            raise _python_only(name, python_class) from error
        raise
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        raise _python_only(name, type(tokenizer).__name__)
    return tokenizer


def _python_class_named_by(name: str) -> str | None:
    config = PretrainedConfig.get_config_dict(name)[0] | get_tokenizer_config(name)
    if not (named := config.get("tokenizer_class")):
        return None
    found = tokenizer_class_from_name(named)
    return None if found and issubclass(found, PreTrainedTokenizerFast) else str(named)


def _python_only(name: str, python_class: str) -> UserError:
    return UserError(
        f"The tokenizer of {name}, {python_class}, exists only in Python, and bertforge needs one that the "
        "`tokenizers` library can run. A newly trained tokenizer would not fit the model's embeddings. Instead, save "
        "a copy of the model whose tokenizer.json has the same token ids, and use that folder. The section "
        '"Tokenizers that exist only in Python" of docs/adapting.md has scripts for PhoBERT and for Japanese BERT.'
    )


def _implied_options(name: str, tokenizer: PreTrainedTokenizerFast) -> dict[str, Any]:
    """Return the options that the vocabulary calls for, where the defaults of `transformers` would misread it."""
    options: dict[str, Any] = {}
    if getattr(tokenizer, "do_lower_case", False) and "do_lower_case" not in (stated := get_tokenizer_config(name)):
        implied = casing_options(tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False))
        options |= {option: value for option, value in implied.items() if stated.get(option) is None}
    # This keeps the source's own added tokens off existing ids. A tokenizer.json wins over it, so stored ids stay.
    if vocab := filled_vocabulary(tokenizer.backend_tokenizer):
        options["vocab"] = vocab
    return options


def plain_backend(tokenizer: PreTrainedTokenizerFast) -> Tokenizer:
    """Copy the tokenizer's backend, with truncation and padding turned off."""
    backend: Tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    return backend


def document_backend(tokenizer: PreTrainedTokenizerFast, whole_markers: bool = True) -> Tokenizer:
    """Return a backend for users' text, in which "[MASK]" or "[SEP]" is ordinary text.

    With `whole_markers`, a special token that has no such role, such as the entity marker [E1], is one token.
    """
    parts, roles = json.loads(plain_backend(tokenizer).to_str()), set(map(str, tokenizer.special_tokens_map.values()))
    for token in parts["added_tokens"]:
        token["special"] &= token["content"] in roles or not whole_markers
    if parts["model"]["type"] == "Unigram":  # it would find "<mask>" among its own pieces, but none with a space
        own = roles & {piece for piece, _ in parts["model"]["vocab"]}
        parts["model"]["vocab"] = [[" " * (piece in own) + piece, score] for piece, score in parts["model"]["vocab"]]
        parts["added_tokens"] = [token for token in parts["added_tokens"] if token["content"] not in own]
    backend: Tokenizer = Tokenizer.from_str(json.dumps(parts))
    backend.encode_special_tokens = True
    return backend


def cleaning_of(tokenizer: PreTrainedTokenizerFast) -> Cleaning:
    return Cleaning.model_validate(tokenizer.init_kwargs.get(_CLEANING_KEY, {}))


def record_cleaning(tokenizer: PreTrainedTokenizerFast, cleaning: Cleaning) -> None:
    """Store the cleaning steps in the tokenizer. NO_CLEANING keeps any steps that it already has."""
    if cleaning == NO_CLEANING:
        return
    if (recorded := cleaning_of(tokenizer)) not in (NO_CLEANING, cleaning):
        raise UserError(
            f"The tokenizer was made with {' and '.join(recorded.steps())}, which it applies automatically. "
            "Leave out --normalize and --simplified, or train another tokenizer."
        )
    cleaning("文")  # fail now if a library is missing
    tokenizer.init_kwargs[_CLEANING_KEY] = cleaning.model_dump()


def parsed_json(tokenizer: PreTrainedTokenizerFast) -> Any:
    """Parse tokenizer.json, so that tokenizers that give the same ids compare equal."""
    # A Unigram model's scores change in the last digit at each load, so round them to fp32.
    parts = json.loads(tokenizer.backend_tokenizer.to_str(), parse_float=lambda text: float(np.float32(text)))
    if isinstance(vocab := parts["model"]["vocab"], dict):
        parts["model"]["vocab"] = without_placeholders(vocab)
    return parts


def describe(tokenizer: PreTrainedTokenizerFast) -> Vocabulary:
    parts = parsed_json(tokenizer)
    added = parts["added_tokens"]
    cleaning = cleaning_of(tokenizer)
    fingerprinted = [parts["normalizer"], parts["pre_tokenizer"], parts["model"], added]
    if cleaning != NO_CLEANING:
        fingerprinted.append(cleaning.model_dump())
    return Vocabulary(
        fingerprint=hashlib.sha256(json.dumps(fingerprinted, sort_keys=True).encode()).hexdigest(),
        size=max(tokenizer.get_vocab().values()) + 1,
        pad=tokenizer.pad_token_id,
        cls=tokenizer.cls_token_id,
        sep=tokenizer.sep_token_id,
        mask=tokenizer.mask_token_id,
        unknown=tokenizer.unk_token_id,
        special=sorted({*tokenizer.all_special_ids, *(token["id"] for token in added if token["special"])}),
        cleaning=cleaning,
    )
