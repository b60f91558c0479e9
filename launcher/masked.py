"""`bertforge fill-mask` and `bertforge evaluate` for a masked language model."""

import tempfile
from pathlib import Path

from ..data.corpus import open_corpus
from ..data.errors import UserError
from ..data.manifest import MANIFEST
from ..data.prepare import prepare_corpus
from ..data.settings import DataSettings, Preparation, Source
from ..data.tokenizer import describe
from ..tasks.masked_lm import fill_masks, longest_input, score_held_out
from .models import load_masked_lm


def print_filled_masks(name: str, texts: list[str], top: int) -> None:
    model, tokenizer = load_masked_lm(name)
    for text in texts:
        masks = fill_masks(model, tokenizer, text, top)
        print(text)
        for number, candidates in enumerate(masks, start=1):
            print(f"  mask {number}: " + "   ".join(f"{token} {share:.1%}" for token, share in candidates))


def evaluate(name: str, source: Source, seq_len: int | None, rows: int) -> dict[str, float]:
    """Scores a corpus's held-out split, or text files as a whole."""
    model, tokenizer = load_masked_lm(name)
    length = seq_len or getattr(model.config, "pretraining_seq_len", DataSettings().seq_len)
    if not 8 <= length <= (limit := longest_input(model, tokenizer)):
        raise UserError(f"--seq-len {length} is outside what the model takes: from 8 to its {limit} positions.")
    path = Path(source.inputs[0])
    with tempfile.TemporaryDirectory() as scratch:
        if not (path / MANIFEST).exists():
            path = Path(scratch, "corpus")
            prepare_corpus(source, tokenizer, path, Preparation(held_out_share=1))
        corpus = open_corpus(path)
        if corpus.manifest.tokenizer.fingerprint != describe(tokenizer).fingerprint:
            raise UserError(f"{path} was made with another tokenizer than {name}'s. Give its text files as --data.")
        corpus.verify(splits=["held_out"])
        return score_held_out(model, corpus, length, rows)
