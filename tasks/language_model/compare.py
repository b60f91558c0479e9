"""Compare masked language models on the same masked words of a text, whatever their tokenizers."""

import time
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from ...common.console import warn
from ...common.errors import UserError
from ...data.readers.sample import sample_documents
from ...data.scoring.cloze import cloze_nats
from ...data.scoring.masked_words import Passage, Reader, masked_passages
from ...data.settings import Source
from ...data.tokenizer.load import describe, document_backend
from ..models.positions import longest_input
from ..models.shortcuts import predict_with_onednn
from .masked_lm import predict_at

SAMPLE_CHARACTERS = 20_000_000
TIMED_PASSAGES = 16
NOTABLY_LEFT_OUT = 0.01
_RESAMPLES = 2_000


def compare_models(
    models: Mapping[str, tuple[PreTrainedModel, PreTrainedTokenizerFast]], source: Source, words: int
) -> list[dict[str, Any]]:
    """Return a row for each model. Its `difference` is from the first model, and the intervals hold 95%."""
    readers = [Reader(document_backend(pair[1]), describe(pair[1]), longest_input(*pair)) for pair in models.values()]
    passages = masked_passages(sample_documents(source, SAMPLE_CHARACTERS), readers, words)
    left_out = sum(passage.left_out for passage in passages)
    passages = [passage for passage in passages if passage.readings[0].words]
    if len(passages) < 2:
        raise UserError("The text has too few words that all these tokenizers know. Give more text, or other models.")
    counts = np.array([len(passage.readings[0].words) for passage in passages])
    _say_what_is_uneven(dict(zip(models, readers, strict=True)), left_out / (left_out + counts.sum()))
    # Whole passages are resampled, because the words of one are not independent.
    resamples = np.random.default_rng(0).multinomial(len(counts), [1 / len(counts)] * len(counts), _RESAMPLES)

    def interval(nats: NDArray[np.float64]) -> list[float]:
        return list(map(float, np.quantile(resamples @ nats / (resamples @ counts), [0.025, 0.975])))

    rows, scores = [], []
    for index, (name, (model, _)) in enumerate(models.items()):
        predict_with_onednn(model)
        scores.append(nats := _nats(model, passages, index, readers[index].vocabulary.mask))
        rows.append(
            {
                "model": name,
                "nats_per_word": float(nats.sum() / counts.sum()),
                "interval": interval(nats),
                "difference": float((nats - scores[0]).sum() / counts.sum()),
                "difference_interval": interval(nats - scores[0]),
                "words": int(counts.sum()),
                "parameters": model.num_parameters(),
                "characters_per_s": round(_speed(model, passages[:TIMED_PASSAGES], index)),
            }
        )
    return rows


def _say_what_is_uneven(readers: dict[str, Reader], left_out: float) -> None:
    if left_out > NOTABLY_LEFT_OUT:
        warn(f"{left_out:.0%} of the words are left out, as a tokenizer does not know them. That flatters its model.")
    uncased = [name for name, (one, _, _) in readers.items() if one.encode("The").ids == one.encode("the").ids]
    if 0 < len(uncased) < len(readers):
        warn(f"{', '.join(uncased)} need not predict letter case, which makes the task a little easier.")
    for name, reader in readers.items():
        if any(other.vocabulary.cleaning != reader.vocabulary.cleaning for other in readers.values()):
            for step in reader.vocabulary.cleaning.steps():
                warn(f"All models get the text after a step that {name} needs, which may put others behind: {step}.")


def _nats(model: PreTrainedModel, passages: list[Passage], index: int, mask_id: int) -> NDArray[np.float64]:
    """Return the nats of each passage's masked words."""
    clozes = [list(passage.readings[index].clozes()) for passage in passages]
    nats = iter(cloze_nats([cloze for own in clozes for cloze in own], mask_id, partial(predict_at, model)))
    return np.array([sum(islice(nats, len(own))) for own in clozes])


@torch.inference_mode()
def _speed(model: PreTrainedModel, passages: list[Passage], index: int) -> float:
    """Time the encoder on one passage at a time. Characters, unlike tokens, are the same for every model."""
    start = time.perf_counter()
    for passage in passages:
        model.base_model(torch.tensor([passage.readings[index].ids], device=model.device))[0].cpu()
    return sum(len(passage.text) for passage in passages) / (time.perf_counter() - start)
