"""Write a run's metrics to metrics.jsonl and TensorBoard, and read them back."""

import json
import math
import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

from ...common.events import EventWriter, truncate_after
from ..checkpoint.run_dir import RunDir


class MetricsLog:
    """Appends to both logs. On a resume, it first truncates them to the step of the checkpoint."""

    def __init__(self, run: RunDir, last_step: int) -> None:
        if run.metrics.exists():
            truncate_after(last_step, run.metrics, _line_steps)
        self.events = EventWriter(run.tensorboard, last_step)
        self._lines = run.metrics.open("ab")

    def write(self, step: int, values: Mapping[str, float]) -> None:
        line = {name: value if math.isfinite(value) else None for name, value in values.items()}  # JSON has no NaN
        self._lines.write(json.dumps({"step": step, **line}).encode() + b"\n")
        self._lines.flush()
        self.events.scalars(step, values)

    def sync(self) -> None:
        os.fsync(self._lines.fileno())
        os.fsync(self.events.file.fileno())

    def close(self) -> None:
        self._lines.close()
        self.events.file.close()


def last_line(run: RunDir, field: str, up_to_step: float = float("inf")) -> dict[str, Any] | None:
    """Return the last line of metrics.jsonl that has a value for `field`."""
    lines = (line for line in _lines_with(run, field) if line[field] is not None and line["step"] <= up_to_step)
    return next(iter(deque(lines, maxlen=1)), None)


def held_out_losses(run: RunDir) -> dict[int, float | None]:
    """Return the held-out loss of each evaluated step, or None where it was not finite."""
    return {line["step"]: line["eval_loss"] for line in _lines_with(run, "eval_loss")}


def evaluated_steps(run: RunDir) -> set[int]:
    return {line["step"] for field in ("eval_loss", "eval_probe_accuracy") for line in _lines_with(run, field)}


def _lines_with(run: RunDir, field: str) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), run.metrics.open("rb") as file:
        for text in (text for text in file if field.encode() in text):
            with suppress(ValueError):  # a live job may be half-way through a line
                if isinstance(line := json.loads(text), dict) and {field, "step"} <= line.keys():
                    yield line


def _line_steps(file: BinaryIO) -> Iterator[int]:
    for line in file:
        if not line.endswith(b"\n"):
            return
        try:
            yield json.loads(line)["step"]
        except (ValueError, KeyError, TypeError):
            continue  # a corrupt line is dropped unless a line that is kept follows it
