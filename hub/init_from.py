"""Load the model that `model.init_from` names, check it against the corpus, and make it the run's initial weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import ValidationError
from torch import Tensor
from transformers import AutoConfig, PreTrainedModel

from ..common.errors import UserError
from ..data.stream.mixture import Mixture
from ..data.tokenizer.added_tokens import pieces_of_added_tokens
from ..data.tokenizer.load import load_tokenizer, loading
from ..model.from_hf import Unsupported, from_hf_tensors, settings_of
from ..model.heads import seeded_model
from ..model.resizing import grow
from ..model.settings import ModelSettings
from ..model.to_hf import hf_class
from ..train.checkpoint.format import Checkpoint
from ..train.checkpoint.run_dir import tokenizer_name
from ..train.settings import Settings
from .models import find_model, hf_model_of

_NEVER_PRETRAINED = "roberta.pooler."  # XLM-R's weights include a pooler, but its masked LM class has none


def source_settings(name: str) -> ModelSettings:
    return _settings_in(find_model(name), name)


def _settings_in(found: Checkpoint | str, name: str) -> ModelSettings:
    if not isinstance(found, str):
        return found.record().settings.model
    with loading(found, "model"):
        config = AutoConfig.from_pretrained(found, trust_remote_code=False)
    with _refusing(name):
        return settings_of(config, name)


def import_source(settings: Settings, mixture: Mixture) -> tuple[dict[str, Tensor], list[str]]:
    """Return the initial weights, and notes for the user about what was added or dropped."""
    name, model, size = str(settings.model.init_from), settings.model, mixture.vocabulary.size
    pieces = _added_token_pieces(name, mixture)
    found = find_model(name)
    source = _settings_in(found, name)
    hf_model, missing, unexpected = _load(found, name, source)
    weights, tensors = seeded_model(model, size, settings.run.seed).state_dict(), hf_model.state_dict()
    known = size - len(pieces)  # the source's tokens; the rest are added tokens
    with _refusing(name):
        if unknown := sorted(tensor for tensor in unexpected if not tensor.startswith(_NEVER_PRETRAINED)):
            raise Unsupported(f"has {unknown[0]}, which bertforge's model lacks ({len(unknown)} such tensors in all)")
        for tied, original in hf_model.get_expanded_tied_weights_keys(all_submodels=True).items():
            if tied not in missing and not torch.equal(tensors[tied], tensors[original]):
                raise Unsupported(f"has a {tied} of its own, and only one tied to {original} is supported")
        if hf_model.config.vocab_size < known:
            raise Unsupported(f"has embeddings for {hf_model.config.vocab_size:,} of its tokenizer's {known:,} tokens")
        if model.roberta and hf_model.config.pad_token_id != mixture.vocabulary.pad:
            raise Unsupported("counts its positions from a pad_token_id that differs from its tokenizer's")
        ours, new_heads = from_hf_tensors(tensors, missing, weights.keys(), model.arch)
        if broken := [tensor for tensor, values in ours.items() if not values.isfinite().all()]:
            raise Unsupported(f"has values that are not finite, in {broken[0]}")
    grow(weights, ours, model, pieces)

    remarks = [f"{name} has no {head}, which starts from random weights." for head in new_heads]
    if unexpected:
        remarks.append(f"The pooler of {name} is left out, as no objective of RoBERTa trains it.")
    if spare := hf_model.config.vocab_size - known:
        remarks.append(f"{spare:,} embeddings of {name} belong to no token, and are left out.")
    if pieces:
        remarks.append(f"{len(pieces):,} added tokens start from the mean embedding of their subword pieces.")
    if model.max_positions > source.max_positions:
        how = f"model.rope_base={model.rope_base:.0f}" if model.modern else f"model.extension={model.extension}"
        remarks.append(f"The {source.max_positions:,} positions grow to {model.max_positions:,}, with {how}.")
    return weights, remarks


def _added_token_pieces(name: str, mixture: Mixture) -> list[list[int]]:
    tokenizer = tokenizer_name(name)
    pieces = pieces_of_added_tokens(load_tokenizer(tokenizer), load_tokenizer(str(mixture.first.tokenizer_dir)))
    if pieces is None:
        raise UserError(
            f"{mixture.first.path} was made with another tokenizer than that of {name}. Prepare its text again:\n"
            f"  bertforge prepare TEXT... --tokenizer {tokenizer} --out NEW"
        )
    return pieces


def _load(found: Checkpoint | str, name: str, source: ModelSettings) -> tuple[PreTrainedModel, set[str], set[str]]:
    """Return the model, the names of its missing tensors, and the names of its unexpected ones."""
    if not isinstance(found, str):
        return hf_model_of(found), set(), set()
    with loading(found, "model"):
        hf_model, report = hf_class(source.arch).from_pretrained(
            found, dtype=torch.float32, use_safetensors=True, ignore_mismatched_sizes=True, output_loading_info=True
        )
    if report["mismatched_keys"]:
        raise UserError(
            f"In {name}, {min(report['mismatched_keys'])[0]} does not have the shape that config.json says."
        )
    return hf_model, set(report["missing_keys"]), set(report["unexpected_keys"])


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise UserError(f"Cannot start from {name}: it {error}. Name another model in model.init_from.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"Cannot start from {name}, for its {problem['loc']}: {problem['msg']}.") from error
