"""Load the model that `model.init_from` names, check it against the corpus, and make it the run's initial weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from pydantic import ValidationError
from torch import Tensor
from transformers import AutoConfig, PreTrainedModel, PreTrainedTokenizerFast

from ..common.errors import UserError
from ..data.stream.mixture import Mixture
from ..data.tokenizer.added_tokens import pieces_of_added_tokens
from ..data.tokenizer.load import load_tokenizer, loading
from ..data.tokenizer.transfer import pieces_of_vocabulary
from ..model.from_hf import Unsupported, from_hf_tensors, settings_of
from ..model.heads import PretrainingModel, seeded_model
from ..model.resizing import kept_layers, resized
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


class Imported(NamedTuple):
    """An existing model under our names for its tensors."""

    settings: ModelSettings
    tensors: dict[str, Tensor]
    absent_heads: list[str]
    remarks: list[str]


def load_source(name: str, tokenizer: PreTrainedTokenizerFast) -> Imported:
    """Load a model, and account for every tensor. `tokenizer` is its own."""
    found = find_model(name)
    source, size = _settings_in(found, name), max(tokenizer.get_vocab().values()) + 1
    hf_model, missing, unexpected = _load(found, name, source)
    with torch.device("meta"):
        names, tensors = PretrainingModel(source, size).state_dict().keys(), hf_model.state_dict()
    with _refusing(name):
        if unknown := sorted(tensor for tensor in unexpected if not tensor.startswith(_NEVER_PRETRAINED)):
            raise Unsupported(f"has {unknown[0]}, which bertforge's model lacks ({len(unknown)} such tensors in all)")
        for tied, original in hf_model.get_expanded_tied_weights_keys(all_submodels=True).items():
            if tied not in missing and not torch.equal(tensors[tied], tensors[original]):
                raise Unsupported(f"has a {tied} of its own, and only one tied to {original} is supported")
        if hf_model.config.vocab_size < size:
            raise Unsupported(f"has embeddings for {hf_model.config.vocab_size:,} of its tokenizer's {size:,} tokens")
        if source.roberta and hf_model.config.pad_token_id != tokenizer.pad_token_id:
            raise Unsupported("counts its positions from a pad_token_id that differs from its tokenizer's")
        ours, absent_heads = from_hf_tensors(tensors, missing, names, source.arch)
        if broken := [tensor for tensor, values in ours.items() if not values.isfinite().all()]:
            raise Unsupported(f"has values that are not finite, in {broken[0]}")
    remarks = [f"The pooler of {name} is left out, as no objective of RoBERTa trains it."] if unexpected else []
    if spare := hf_model.config.vocab_size - size:
        remarks.append(f"{spare:,} embeddings of {name} belong to no token, and are left out.")
    return Imported(source, ours, absent_heads, remarks)


def import_source(settings: Settings, mixture: Mixture) -> tuple[dict[str, Tensor], list[str]]:
    """Return the initial weights, and notes for the user about what was added or dropped."""
    name, model = str(settings.model.init_from), settings.model
    tokenizer = load_tokenizer(tokenizer_name(name))
    pieces, remarks = _pieces(name, tokenizer, mixture, model.new_vocabulary)
    source, tensors, absent_heads, dropped = load_source(name, tokenizer)
    fresh = seeded_model(model, mixture.vocabulary.size, settings.run.seed).state_dict()

    remarks += dropped + [f"{name} has no {head}, which starts from random weights." for head in absent_heads]
    if model.layers < source.layers:
        kept = ", ".join(str(layer + 1) for layer in kept_layers(source, model))
        remarks.append(f"Of the {source.layers} layers of {name}, the model takes {kept}.")
    if model.layers > source.layers:
        remarks.append(f"The {source.layers} layers grow to {model.layers}. At first the new ones change nothing.")
    if model.max_positions > source.max_positions:
        how = f"model.rope_base={model.rope_base:.0f}" if model.modern else f"model.extension={model.extension}"
        remarks.append(f"The {source.max_positions:,} positions grow to {model.max_positions:,}, with {how}.")
    return resized(fresh, tensors, source, model, pieces), remarks


def _pieces(
    name: str, old: PreTrainedTokenizerFast, mixture: Mixture, new_vocabulary: bool
) -> tuple[list[list[int]], list[str]]:
    """Return the source's ids for each of the corpus's last tokens that it does not have in that place, and a note."""
    new = load_tokenizer(str(mixture.first.tokenizer_dir))
    if (pieces := pieces_of_added_tokens(old, new)) is not None:
        remark = f"{len(pieces):,} added tokens start from the mean embedding of their subword pieces."
        return pieces, [remark] if pieces else []
    if not new_vocabulary:
        raise UserError(
            f"{mixture.first.path} was made with another tokenizer than that of {name}. To give the model the "
            "corpus's vocabulary, add model.new_vocabulary=true. Otherwise, prepare the text again:\n"
            f"  bertforge prepare TEXT... --tokenizer {tokenizer_name(name)} --out NEW"
        )
    pieces = pieces_of_vocabulary(old, new)
    unknown, several = pieces.count([old.unk_token_id]), sum(len(ids) > 1 for ids in pieces)
    return pieces, [
        f"The {len(old):,} tokens of {name} give way to the corpus's {len(pieces):,}. Of those, "
        f"{len(pieces) - unknown - several:,} keep an embedding, {several:,} start from the mean of their pieces, "
        f"and {unknown:,} from that of the unknown token."
    ]


def _load(found: Checkpoint | str, name: str, source: ModelSettings) -> tuple[PreTrainedModel, set[str], set[str]]:
    """Return the model, the names of its missing tensors, and the names of its unexpected ones."""
    if not isinstance(found, str):
        return hf_model_of(found), set(), set()
    with loading(found, "model"):
        hf_model, report = hf_class(source.arch).from_pretrained(
            found, dtype=torch.float32, weights_only=True, ignore_mismatched_sizes=True, output_loading_info=True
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
        raise UserError(f"Cannot start from {name}: it {error}. Name another model.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"Cannot start from {name}, for its {problem['loc']}: {problem['msg']}.") from error
