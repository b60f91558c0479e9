"""Console output. Results go to standard output; warnings and errors go to standard error."""

import io
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich import get_console


class _LossyFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def ignore_output_errors() -> None:
    """Ignore errors in printing. Ctrl-C also kills `| tee` and a hang-up closes the terminal, but the run must save."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(_LossyFile(fd, "w", closefd=False)), errors="replace", line_buffering=True)
        for fd in (1, 2)
    )


def warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    get_console().print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def abbreviated(count: float) -> str:
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return f"{count:.0f}"


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 5_400 else counted(max(1, round(seconds / 60)), "minute")


def print_facts(facts: Mapping[str, Any], as_json: bool = False) -> None:
    """Print a table of names and values, or one line of JSON."""
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        shown = f"{value:,}" if type(value) is int else f"{value:.4f}" if isinstance(value, float) else value
        shown = listed(value) if isinstance(value, list) and all(isinstance(one, str) for one in value) else shown
        print(f"{name:<{max(map(len, facts))}}  {'-' if value is None else shown}")
