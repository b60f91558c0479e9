"""Fill masks and score text with any `transformers` masked language model."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from ...common.console import warn
from ...common.errors import UserError
from ...data.corpus import Corpus, open_corpus
from ...data.manifest import MANIFEST
from ...data.prepare.job import prepare_corpus
from ...data.scoring.minimal_pairs import Pair, Probe
from ...data.settings import DataSettings, Preparation, Source
from ...data.stream.batch import Batch
from ...data.stream.masking import NO_LABEL
from ...data.stream.mixture import Mixture
from ...data.stream.rows import Rows
from ...data.tokenizer.load import cleaning_of, describe, document_backend
from ..models.positions import longest_input
from ..models.shortcuts import predict_with_onednn

NOTABLE_LOSS = 0.001  # the fraction of a text's characters
BATCH_TOKENS = 2_048  # small, because `transformers` computes vocabulary logits at every position


class Candidate(NamedTuple):
    token: str
    probability: float


def predict_at(model: PreTrainedModel, input_ids: Tensor, targets: Tensor) -> Tensor:
    """Return the logits at `targets` [rows, slots]. The head runs only there, and for a small model it is most work."""

    def keep_targets(module: nn.Module, inputs: object, output: Any) -> None:
        hidden = output.last_hidden_state
        output["last_hidden_state"] = hidden.take_along_dim(targets.to(hidden.device)[..., None], dim=1)

    with model.base_model.register_forward_hook(keep_targets), torch.inference_mode():
        return cast(Tensor, model(input_ids.to(model.device)).logits)


def evaluate_pairs(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, pairs: list[Pair], hide_later_pieces: bool
) -> dict[str, Any]:
    probe = Probe.of(pairs, document_backend(tokenizer), describe(tokenizer), longest_input(model, tokenizer))
    predict_with_onednn(model)
    right = probe.outcomes(range(len(pairs)), partial(predict_at, model), hide_later_pieces)
    kinds: dict[str, list[bool]] = {}
    for pair, outcome in zip(pairs, right, strict=True):
        if pair.kind:
            kinds.setdefault(pair.kind, []).append(outcome)
    by_kind = {kind: fmean(kinds[kind]) for kind in sorted(kinds)}
    return {"accuracy": fmean(right), "pairs": len(pairs), "kinds": by_kind}


@torch.no_grad()
def fill_masks(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, text: str, top: int
) -> list[list[Candidate]]:
    """Return the likeliest tokens for each [MASK]. That spelling works whatever the model's own mask token is."""
    text = cleaning_of(tokenizer)(text).replace("[MASK]", tokenizer.mask_token)
    input_ids = torch.tensor(tokenizer(text)["input_ids"], device=model.device)
    masked = input_ids == tokenizer.mask_token_id
    if not masked.any():
        raise UserError('The text has no [MASK]. Put one where a word should go: "Paris is the [MASK] of France."')
    if len(input_ids) > (limit := longest_input(model, tokenizer)):
        raise UserError(f"The text has {len(input_ids)} tokens, and the model has {limit} positions. Shorten it.")
    probabilities = model(input_ids[None]).logits[0, masked].softmax(dim=-1)
    best = probabilities.topk(min(top, probabilities.shape[-1]))
    return [
        [Candidate(str(tokenizer.decode([token])).strip(), p) for token, p in zip(tokens, values, strict=True)]
        for tokens, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]


def evaluate_text(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, source: Source, seq_len: int | None, rows: int
) -> dict[str, float]:
    """Score the held-out split of a prepared corpus, or all of the text in text files."""
    length = seq_len or getattr(model.config, "pretraining_seq_len", DataSettings().seq_len)
    if not 8 <= length <= (limit := longest_input(model, tokenizer)):
        raise UserError(f"--seq-len {length} is outside what the model takes: from 8 to its {limit} positions.")
    path = Path(source.inputs[0])
    with tempfile.TemporaryDirectory() as scratch:
        if not (path / MANIFEST).exists():
            path = Path(scratch, "corpus")
            if prepared := prepare_corpus(source, tokenizer, path, Preparation(held_out_fraction=1, max_lost=1)):
                for line in prepared.read_counts.describe_units():
                    warn(line)
                if (lost := prepared.manifest.lost_text) and lost.fraction > NOTABLE_LOSS:
                    warn(f"The tokenizer loses {lost.describe()}. That text is not scored.")
        corpus = open_corpus(path)
        if corpus.manifest.tokenizer.fingerprint != describe(tokenizer).fingerprint:
            raise UserError(f"{path} was made with another tokenizer than the model's. Give its text files as --data.")
        corpus.verify(splits=["held_out"])
        return score_held_out(model, corpus, length, rows)


@torch.no_grad()
def score_held_out(model: PreTrainedModel, corpus: Corpus, seq_len: int, max_rows: int) -> dict[str, float]:
    """Score the same packed sequences, with the same masks, as the evaluation during pretraining."""
    rows = Rows.held_out(Mixture.of(corpus), seq_len)
    numbers, stride = range(min(max_rows, rows.per_epoch)), max(1, BATCH_TOKENS // seq_len)
    loss, correct, masked = 0.0, 0, 0
    for start in range(0, len(numbers), stride):
        # `transformers` models cannot take packed sequences, so unpack them. Sorting by length minimises padding.
        sequences = sorted(_unpack(rows.batch(numbers[start : start + stride])), key=len, reverse=True)
        while sequences:
            count = max(1, BATCH_TOKENS // len(sequences[0]))
            padded = pad_sequence(sequences[:count], batch_first=True, padding_value=NO_LABEL).to(model.device)
            sequences = sequences[count:]
            input_ids, labels = padded.unbind(-1)
            real, scored = input_ids != NO_LABEL, labels != NO_LABEL
            logits = model(input_ids.where(real, corpus.manifest.tokenizer.pad), attention_mask=real).logits[scored]
            loss += float(F.cross_entropy(logits, labels[scored], reduction="sum"))
            correct += int((logits.argmax(dim=-1) == labels[scored]).sum())
            masked += len(logits)
    if not masked:
        raise UserError("There is too little held-out text to score. Give a longer file, or a larger --held-out.")
    return {"mlm_loss": loss / masked, "accuracy": correct / masked, "masked_tokens": masked, "rows": len(numbers)}


def _unpack(batch: Batch) -> Iterator[Tensor]:
    """Unpack a batch into its separate sequences, each [length, 2]: input ids and labels."""
    labels = torch.full_like(batch.input_ids, NO_LABEL).scatter(1, batch.targets, batch.labels)
    real = torch.arange(labels.shape[1]) < batch.lengths[:, None]
    starts = (batch.positions[real] == 0).nonzero().flatten()
    return filter(len, torch.stack((batch.input_ids[real], labels[real]), dim=1).tensor_split(starts[1:]))
