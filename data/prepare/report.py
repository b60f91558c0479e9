"""Report the progress and the result of `prepare`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from ...common.console import warn
from .job import OnProgress, Prepared, Workers, is_finished

HIGH_UNKNOWN_FRACTION = 0.01
LOG_SECONDS = 30


@contextmanager
def showing_progress() -> Iterator[OnProgress]:
    """Show a live status line on a terminal, or print a line every LOG_SECONDS to a log."""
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


def print_report(out: Path, prepared: Prepared | None, workers: Workers) -> None:
    if prepared is None:
        waiting = f"Part {workers.task + 1} of {workers.tasks} is done. A task that is still running will write {out}."
        print(f"{out} is already a finished corpus, and is left as it is." if is_finished(out) else waiting)
        return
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
    if (unknown := manifest.unknown_tokens / manifest.tokens) > HIGH_UNKNOWN_FRACTION:
        warn(
            f"{unknown:.1%} of the tokens are unknown to this tokenizer, such as "
            f"{', '.join(map(repr, manifest.unknown_examples))}. Train one on this text, or a larger one."
        )
