"""metrics.jsonl and TensorBoard, each cut back to the checkpoint on a resume so that a step shows once."""

import json
import math
import os
import struct
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from .run_dir import RunDir

_TAGS = {
    "loss": "train/loss",
    "lr": "train/lr",
    "grad_norm": "train/grad_norm",
    "loss_scale": "train/loss_scale",
    "skipped_steps": "train/skipped_steps",
    "tokens": "train/tokens",
    "seq_len": "train/seq_len",
    "pair_loss": "train/pair_loss",
    "pair_accuracy": "train/pair_accuracy",
    "eval_pair_loss": "eval/pair_loss",
    "eval_pair_accuracy": "eval/pair_accuracy",
    "eval_loss": "eval/loss",
    "eval_accuracy": "eval/accuracy",
    "tokens_per_s": "speed/tokens_per_s",
    "mfu": "speed/mfu",
    "memory_gb": "speed/memory_gb",
    "data_wait": "speed/data_wait",
    "exchange_wait": "speed/exchange_wait",
}


class MetricsLog:
    """Written in the caller's thread, unlike SummaryWriter: what precedes a checkpoint is on disk with it."""

    def __init__(self, run: RunDir, last_step: int) -> None:
        run.tensorboard.mkdir(exist_ok=True)
        for path in run.tensorboard.glob("events.out.tfevents.*.bertforge"):
            _cut(path, _event_steps, last_step)
        if run.metrics.exists():
            _cut(run.metrics, _line_steps, last_step)
        self._lines = run.metrics.open("ab")
        # A new file, because a running TensorBoard would not notice that an old one was cut.
        self._events = (run.tensorboard / f"events.out.tfevents.{time.time():.6f}.bertforge").open("wb")
        self._event(file_version="brain.Event:2")

    def write(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        line = {"step": step, **{name: finite.get(name) for name in values}}  # JSON has no NaN
        self._lines.write(json.dumps(line).encode() + b"\n")
        self._lines.flush()
        for name, value in finite.items():
            self._event(step=step, summary=summary.scalar(_TAGS[name], value))

    def write_samples(self, step: int, samples: list[str]) -> None:
        # Indented, the corpus's text is a code block to TensorBoard and not Markdown.
        blocks = (textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ") for text in samples)
        self._event(step=step, summary=summary.text("predictions", "\n\n".join(blocks)))

    def sync(self) -> None:
        os.fsync(self._lines.fileno())
        os.fsync(self._events.fileno())

    def close(self) -> None:
        self._lines.close()
        self._events.close()

    def _event(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()


def _cut(path: Path, steps_in: Callable[[BinaryIO], Iterator[int]], last_step: int) -> None:
    """Keep what comes before the first later step, or the first record that a kill tore."""
    kept = steps_kept = 0
    with path.open("r+b") as file:
        for step in steps_in(file):
            if step > last_step:
                break
            kept, steps_kept = file.tell(), step
        file.truncate(kept)
    if not steps_kept:
        path.unlink()


def _line_steps(file: BinaryIO) -> Iterator[int]:
    for line in file:
        if not line.endswith(b"\n"):
            return
        try:
            yield json.loads(line)["step"]
        except (ValueError, KeyError, TypeError):
            continue  # dropped if nothing to keep follows it


def _event_steps(file: BinaryIO) -> Iterator[int]:
    size = os.fstat(file.fileno()).st_size
    while len(header := file.read(12)) == 12:  # the length, and its CRC
        length = struct.unpack("<Q", header[:8])[0]
        if not 0 < length <= size - file.tell() - 4:
            return
        try:
            yield Event.FromString(file.read(length + 4)[:-4]).step
        except DecodeError:
            return
