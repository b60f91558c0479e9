"""Open a `transformers` tokenizer, and describe it for code that cannot import `transformers`."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from huggingface_hub import is_offline_mode
from safetensors import SafetensorError
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from ...common.errors import UserError, suggestion
from ..manifest import Vocabulary
from .cleaning import NO_CLEANING, Cleaning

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
    except (OSError, ValueError, SafetensorError) as error:
        if not path.exists() and is_offline_mode():
            hint += " Hub access is off here: run `bertforge doctor` on the login node to download the source model."
        if "safetensors" in str(error):
            hint += " Weights load from safetensors only, as other formats can run code."
        raise UserError(
            f"Cannot open {name} as a {kind} folder or Hub name.{hint} ({str(error).splitlines()[0]})"
        ) from error


def load_tokenizer(name: str) -> PreTrainedTokenizerFast:
    with loading(name, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not isinstance(tokenizer, PreTrainedTokenizerFast) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} holds no tokenizer.json vocabulary. Train one with `bertforge tokenizer`.")
    missing = [role for role in ("pad", "cls", "sep", "mask") if getattr(tokenizer, f"{role}_token") is None]
    if missing:
        raise UserError(
            f"The tokenizer {name} has no {' or '.join(missing)} token. "
            "Use an encoder's tokenizer, or train one with `bertforge tokenizer`."
        )
    return tokenizer


def plain_backend(tokenizer: PreTrainedTokenizerFast) -> Tokenizer:
    """Copy the tokenizer's backend, with truncation and padding turned off."""
    backend: Tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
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
    """Parse tokenizer.json, rounding floats to fp32: a Unigram model's scores change in the last digit at each load."""
    return json.loads(tokenizer.backend_tokenizer.to_str(), parse_float=lambda text: float(np.float32(text)))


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
