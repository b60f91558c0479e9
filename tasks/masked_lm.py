"""Fill masks and score text with any `transformers` masked language model."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from ..common.console import warn
from ..common.errors import UserError
from ..data.corpus import Corpus, open_corpus
from ..data.manifest import MANIFEST
from ..data.prepare.job import prepare_corpus
from ..data.settings import DataSettings, Preparation, Source
from ..data.stream.batch import Batch
from ..data.stream.masking import NO_LABEL
from ..data.stream.mixture import Mixture
from ..data.stream.rows import Rows
from ..data.tokenizer.load import cleaning_of, describe

NOTABLE_LOSS = 0.001  # the fraction of a text's characters
BATCH_TOKENS = 2_048  # small, because `transformers` computes vocabulary logits at every position


class Candidate(NamedTuple):
    token: str
    probability: float


def longest_input(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> int:
    return int(min(model.config.max_position_embeddings, tokenizer.model_max_length))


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
