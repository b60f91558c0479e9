"""`bertforge inspect`."""

import math
from itertools import dropwhile
from pathlib import Path
from typing import Any

from ..data.corpus import open_corpus
from ..data.errors import UserError
from ..data.manifest import MANIFEST
from ..train.checkpoint import list_checkpoints
from ..train.history import last_line
from ..train.lock import RunLock
from ..train.progress import read_rollbacks
from ..train.run_dir import RunDir
from ..train.schedule import tokens_through

_BAR_WIDTH = 40


def describe(path: Path) -> dict[str, Any]:
    if (path / MANIFEST).exists():
        return _corpus(path)
    if RunDir(path).exists():
        return _run(RunDir(path))
    raise UserError(f"{path} is neither a corpus from `bertforge prepare` nor a run directory.")


def _run(run: RunDir) -> dict[str, Any]:
    settings = run.settings()
    holder = RunLock(run.path).live_holder()
    checkpoint, damaged = run.last_intact_checkpoint()
    record = checkpoint.record() if checkpoint else None
    saved_step = checkpoint.step if checkpoint else 0
    line, scores = last_line(run, "lr") or {}, last_line(run, "eval_loss") or {}
    step = max(line.get("step", 0), saved_step) if holder else saved_step
    tokens_left = tokens_through(settings, settings.train.steps) - tokens_through(settings, step)
    speed = line.get("tokens_per_s")
    return {
        "state": "running" if holder else "finished" if step == settings.train.steps else "stopped",
        "held_by": holder,
        "step": step,
        "steps": settings.train.steps,
        "hours_left": round(tokens_left / speed / 3600, 2) if speed else None,
        "last_logged_step": line.get("step"),
        **{field: line.get(field) for field in ("loss", "tokens", "tokens_per_s", "skipped_steps")},
        "eval_loss": scores.get("eval_loss"),
        "rollbacks": len(read_rollbacks(run.rollbacks)),
        "checkpoints": [found.step for found in list_checkpoints(run.checkpoints) if found not in damaged],
        "damaged_checkpoints": [found.step for found in damaged],
        "ranks": record.ranks if record else None,
        "precision": record.precision if record else None,
        "export": str(run.export) if run.export.exists() else None,
    }


def _corpus(path: Path) -> dict[str, Any]:
    manifest = open_corpus(path).manifest
    return {
        "documents": manifest.documents,
        "tokens": manifest.tokens,
        "held_out_documents": manifest.count_documents("held_out"),
        "held_out_tokens": manifest.count_tokens("held_out"),
        **{f"{reason}_documents": count for reason, count in manifest.dropped},
        "sentences": manifest.sentences or None,
        "chinese_words": manifest.chinese_words,
        "cleaning": ", then ".join(manifest.tokenizer.cleaning.steps()) or None,
        "unknown_tokens": manifest.unknown_tokens,
        "unigram_entropy": manifest.unigram_entropy,
        "vocab_size": manifest.tokenizer.size,
        "shards": sum(map(len, manifest.splits.values())),
        "format_version": manifest.format_version,
        "fingerprint": manifest.fingerprint,
        "tokenizer_fingerprint": manifest.tokenizer.fingerprint,
        "length_histogram": manifest.length_histogram,
    }


def draw_histogram(counts: list[int]) -> str:
    lines = ["", "Documents by their number of tokens"]
    for power, count in dropwhile(lambda entry: not entry[1], enumerate(counts)):
        bar = "#" * math.ceil(_BAR_WIDTH * count / max(counts))
        lines.append(f"{2**power:>10,} to {2 ** (power + 1) - 1:<10,} {count:>13,} {bar}".rstrip())
    return "\n".join(lines)
