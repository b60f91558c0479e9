"""Report the progress and the result of `prepare`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from ...common.console import counted, warn
from ..manifest import Overlap
from ..tokenizer.lost_text import LostText
from .held_out import MAX_OVERLAP
from .job import OnProgress, Prepared, Workers, is_finished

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
    held_out = manifest.count_documents("held_out")
    for line in prepared.read_counts.describe_units():
        print(line)
    print(
        f"Read {manifest.documents + dropped.empty + dropped.duplicate + dropped.skipped:,} documents: "
        f"{manifest.documents:,} kept, {dropped.empty:,} empty, {dropped.duplicate:,} duplicate, "
        f"{dropped.skipped:,} skipped.\n"
        f"Wrote {out}: {manifest.documents:,} documents and {manifest.tokens:,} tokens, of which "
        f"{counted(held_out, 'document')} ({manifest.count_tokens('held_out'):,} tokens) "
        f"{'is' if held_out == 1 else 'are'} held out."
    )
    if overlap := manifest.held_out_overlap:
        print(_describe_overlap(overlap))
    print(f"The tokenizer lost {(manifest.lost_text or LostText()).describe()}.")
    for fault in prepared.read_counts.faults:
        warn(f"Skipped {fault}")


def _describe_overlap(overlap: Overlap) -> str:
    found = f"By n-grams, {overlap.before:.1%} of the held-out text also occurs in training."
    if overlap.dropped:
        dropped = counted(overlap.dropped, "document")
        return f"{found} It is {overlap.after:.1%} after dropping {dropped} that mostly did from the held-out set."
    if overlap.after > MAX_OVERLAP:
        return f"{found} No document was found that mostly does not, so the held-out loss will be too optimistic."
    return found
