"""Write TensorBoard event files. A resumed run truncates them at its checkpoint, so each step appears once."""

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

_SPEED_METRICS = ("tokens_per_s", "mfu", "memory_gb", "data_wait", "exchange_wait")


class EventWriter:
    """Unlike SummaryWriter, this writes in the caller's thread, so a checkpoint never gets ahead of its events."""

    def __init__(self, folder: Path, last_step: int) -> None:
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*.bertforge"):
            truncate_after(last_step, path, _event_steps)
        # A running TensorBoard would not notice that an old file was truncated, so each start writes a new file.
        self.file = (folder / f"events.out.tfevents.{time.time():.6f}.bertforge").open("wb")
        self._write(file_version="brain.Event:2")

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            group = "eval" if name.startswith("eval_") else "speed" if name in _SPEED_METRICS else "train"
            if math.isfinite(value):
                self._write(step=step, summary=summary.scalar(f"{group}/{name.removeprefix('eval_')}", value))

    def texts(self, step: int, name: str, texts: list[str]) -> None:
        # TensorBoard shows indented text as a code block, and does not read it as Markdown.
        blocks = (textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ") for text in texts)
        self._write(step=step, summary=summary.text(name, "\n\n".join(blocks)))

    def _write(self, **fields: Any) -> None:
        RecordWriter(self.file).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self.file.flush()


def truncate_after(last_step: int, path: Path, steps_in: Callable[[BinaryIO], Iterator[int]]) -> None:
    """Truncate a log at its first record that is incomplete or after `last_step`. Delete it if no step is left."""
    kept_bytes = last_kept_step = 0
    with path.open("r+b") as file:
        for step in steps_in(file):
            if step > last_step:
                break
            kept_bytes, last_kept_step = file.tell(), step
        file.truncate(kept_bytes)
    if not last_kept_step:
        path.unlink()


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
