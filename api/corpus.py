"""From text to a tokenizer and a corpus. Slow imports wait until a function is called, to keep --help quick."""

import os
from pathlib import Path

from rich.console import Console

from ..common.files import local_path
from ..data.settings import HELD_OUT_FRACTION, VOCAB_SIZE, Inputs, Preparation, Source
from ..data.tokenizer.cleaning import Cleaning, UnicodeForm


def train_tokenizer(
    inputs: Inputs,
    out: str | Path,
    *,
    vocab_size: int = VOCAB_SIZE,
    lowercase: bool = False,
    normalize: UnicodeForm | None = None,
    simplified: bool = False,
) -> Path:
    """Train a WordPiece tokenizer on the inputs, and return its folder."""
    from ..data.tokenizer.wordpiece import train_wordpiece

    out, cleaning = local_path(out), Cleaning(unicode=normalize, simplified=simplified)
    with Console(stderr=True).status("Training the tokenizer"):
        size = train_wordpiece(Source.of(inputs), out, vocab_size, lowercase, cleaning)
    short = f" (the text is too small for {vocab_size:,})" if size < vocab_size else ""
    print(f"Wrote {out}: {'an uncased' if lowercase else 'a cased'} WordPiece tokenizer of {size:,} tokens{short}.")
    return out


def prepare(
    inputs: Inputs,
    tokenizer: str | Path,
    out: str | Path,
    *,
    held_out: float = HELD_OUT_FRACTION,
    sentences: bool = False,
    chinese_words: bool = False,
    normalize: UnicodeForm | None = None,
    simplified: bool = False,
    workers: int | None = None,
    task: tuple[int, int] = (1, 1),
) -> Path:
    """Tokenize the inputs into a corpus, and return its folder. `task` is (I, N), for part I of a job array of N."""
    from ..data.prepare.job import Workers, prepare_corpus
    from ..data.prepare.report import print_report, showing_progress
    from ..data.tokenizer.load import load_tokenizer, record_cleaning
    from ..hub.models import tokenizer_name

    out = local_path(out)
    loaded = load_tokenizer(tokenizer_name(str(tokenizer)))
    record_cleaning(loaded, Cleaning(unicode=normalize, simplified=simplified))
    preparation = Preparation(held_out, sentences, chinese_words)
    team = Workers(workers or len(os.sched_getaffinity(0)), task[0] - 1, task[1])
    with showing_progress() as on_progress:
        prepared = prepare_corpus(Source.of(inputs), loaded, out, preparation, team, on_progress)
    print_report(out, prepared, team)
    return out
