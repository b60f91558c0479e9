"""From text to a tokenizer and a corpus. Slow imports wait until a function is called, to keep --help quick."""

import os
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from ..common.files import local_path
from ..data.settings import MAX_LOST, VOCAB_SIZE, Inputs, Preparation, Source, TokenizerKind, TokenizerOptions
from ..data.tokenizer.cleaning import Cleaning, UnicodeForm


def train_tokenizer(
    inputs: Inputs,
    out: str | Path,
    *,
    vocab_size: int = VOCAB_SIZE,
    kind: TokenizerKind = "auto",
    lowercase: bool = False,
    strip_accents: bool = False,
    normalize: UnicodeForm | None = None,
    simplified: bool = False,
    max_lost: float = MAX_LOST,
) -> Path:
    """Train a WordPiece or byte-level BPE tokenizer on the inputs, and return its folder."""
    from ..data.tokenizer import train

    out, cleaning = local_path(out), Cleaning(unicode=normalize, simplified=simplified)
    options = TokenizerOptions(vocab_size, kind, lowercase, strip_accents, max_lost)
    with Console(stderr=True).status("Training the tokenizer"):
        size, kind, reason, lost = train.train_tokenizer(Source.of(inputs), out, options, cleaning)
    name = "byte-level BPE" if kind == "bpe" else "WordPiece"
    short = f" (the text is too small for {vocab_size:,})" if size < vocab_size else ""
    if reason:
        print(f"Chose {name}, because {reason}.")
    print(f"Wrote {out}: {'an uncased' if lowercase else 'a cased'} {name} tokenizer of {size:,} tokens{short}.")
    print(f"On its sample it loses {lost.describe()}.")
    return out


def prepare(
    inputs: Inputs,
    tokenizer: str | Path,
    out: str | Path,
    *,
    held_out: float | Inputs | None = None,
    sentences: bool = False,
    chinese_words: bool = False,
    normalize: UnicodeForm | None = None,
    simplified: bool = False,
    max_lost: float = MAX_LOST,
    workers: int | None = None,
    task: tuple[int, int] = (1, 1),
) -> Path:
    """Tokenize the inputs into a corpus, and return its folder.

    `held_out` is a fraction of the documents, or inputs of its own. `task` is (I, N), for part I of a job array of N.
    """
    from ..data.prepare.job import Workers, prepare_corpus
    from ..data.prepare.report import print_report, showing_progress
    from ..data.tokenizer.load import load_tokenizer, record_cleaning
    from ..train.checkpoint.run_dir import tokenizer_name

    out = local_path(out)
    loaded = load_tokenizer(tokenizer_name(str(tokenizer)))
    record_cleaning(loaded, Cleaning(unicode=normalize, simplified=simplified))
    source = Source.of(inputs)
    preparation = Preparation(sentences=sentences, chinese_words=chinese_words, max_lost=max_lost)
    if isinstance(held_out, int | float | None):
        preparation = replace(preparation, held_out_fraction=held_out)
    else:
        if not isinstance(held_out, Source):  # plain names are read with the same options as the inputs
            held_out = replace(source, inputs=Source.of(held_out).inputs, split="validation")
        preparation = replace(preparation, held_out_inputs=held_out)
    team = Workers(workers or len(os.sched_getaffinity(0)), task[0] - 1, task[1])
    with showing_progress() as on_progress:
        prepared = prepare_corpus(source, loaded, out, preparation, team, on_progress)
    print_report(out, prepared, team)
    return out
