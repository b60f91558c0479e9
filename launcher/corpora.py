"""`bertforge tokenizer` and `bertforge prepare`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from ..data.cleaning import NO_CLEANING, Cleaning, chinese_extra
from ..data.errors import UserError
from ..data.prepare import ALONE, Crew, OnProgress, Prepared, is_finished, prepare_corpus, work_folder
from ..data.readers import Tally
from ..data.settings import Preparation, Source
from ..data.tokenizer import load_tokenizer, record_cleaning
from ..data.wordpiece import train_wordpiece
from .notices import warn

HIGH_UNKNOWN_SHARE = 0.01
LOG_SECONDS = 30


def make_tokenizer(
    source: Source, out: Path, vocab_size: int, lowercase: bool = False, cleaning: Cleaning = NO_CLEANING
) -> None:
    tally = Tally()
    with Console(stderr=True).status("Training the tokenizer"):
        size = train_wordpiece(source, out, vocab_size, lowercase, cleaning, tally)
    tell_of_skipped(tally)
    short = f" (the text is too small for {vocab_size:,})" if size < vocab_size else ""
    print(f"Wrote {out}: {'an uncased' if lowercase else 'a cased'} WordPiece tokenizer of {size:,} tokens{short}.")


def tell_of_skipped(tally: Tally) -> None:
    if tally.skipped:
        warn(f"Skipped {tally.skipped:,} documents, such as {tally.faults[0]}")


def make_corpus(
    source: Source,
    name: str,
    out: Path,
    preparation: Preparation,
    cleaning: Cleaning = NO_CLEANING,
    crew: Crew = ALONE,
) -> None:
    if not 0 <= (share := preparation.held_out_share) <= 1:
        raise UserError(f"--held-out is a share from 0 to 1, such as 0.01, and not {share:g}.")
    if preparation.chinese_words:
        chinese_extra("rjieba")
    tokenizer = load_tokenizer(name)
    record_cleaning(tokenizer, cleaning)
    if crew.tasks == 1 and work_folder(out).exists():
        warn(f"Going on from what {work_folder(out)} holds.")
    with _progress() as on_progress:
        prepared = prepare_corpus(source, tokenizer, out, preparation, crew, on_progress)
    if prepared:
        _report(out, prepared)
    elif is_finished(out):
        print(f"{out} is already a finished corpus, and is left as it is.")
    else:
        print(f"Share {crew.task + 1} of {crew.tasks} is done. Another command is still at work, and writes {out}.")


@contextmanager
def _progress() -> Iterator[OnProgress]:
    """A live line on a terminal, and a line now and then in a log."""
    console, began = Console(stderr=True), time.monotonic()
    logged = began

    def show(stage: str, done: float, characters: int) -> None:
        nonlocal logged
        now = time.monotonic()
        speed = f"{characters / 1e6:,.0f}M characters at {characters / 1e6 / (now - began):.1f}M a second"
        text = f"{stage}: " + ", ".join([f"{done:.0%} of the files"] * (done > 0) + [speed] * (characters > 0))
        status.update(text)
        if not console.is_terminal and now - logged >= LOG_SECONDS:
            warn(text)
            logged = now

    with console.status("Tokenizing") as status:
        yield show


def _report(out: Path, prepared: Prepared) -> None:
    manifest, dropped = prepared.manifest, prepared.manifest.dropped
    print(
        f"Read {manifest.documents + dropped.empty + dropped.duplicate + dropped.skipped:,} documents: "
        f"{manifest.documents:,} kept, {dropped.empty:,} empty, {dropped.duplicate:,} duplicate, "
        f"{dropped.skipped:,} skipped.\n"
        f"Wrote {out}: {manifest.documents:,} documents and {manifest.tokens:,} tokens, of which "
        f"{manifest.count_documents('held_out'):,} documents ({manifest.count_tokens('held_out'):,} tokens) "
        "are held out."
    )
    for fault in prepared.faults:
        warn(f"Skipped {fault}")
    if (unknown := manifest.unknown_tokens / manifest.tokens) > HIGH_UNKNOWN_SHARE:
        warn(
            f"{unknown:.1%} of the tokens are unknown to this tokenizer, such as "
            f"{', '.join(map(repr, manifest.unknown_examples))}. Train one on this text, or a larger one."
        )
