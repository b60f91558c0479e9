"""Turn texts into vectors, and stream those of a file of any size to disk."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from ..common.console import counted, warn
from ..common.errors import UserError
from ..common.files import new_file, require_new_file
from .apply import json_lines, origin_of
from .examples import Example
from .files.columns import Expected
from .files.loading import stream_texts
from .models.finding import find_spec, inferred_spec
from .models.opening import open_task_model
from .predictor import CHUNK, Predictor
from .settings import FileSettings

CHUNK_CHARACTERS = 2**22
Chunks = Iterator[tuple[list[Example], NDArray[np.float32]]]


def open_embedder(name: str, device: torch.device, backbone: str | None) -> Predictor:
    """Any other whole model gives the mean of its encoder's token vectors."""
    spec = find_spec(name, backbone)
    if spec is None or spec.kind != "embedding":
        if spec and spec.backbone:
            raise UserError(f"{name} is a PEFT model for {spec.kind}. Embed with its backbone, {spec.backbone.name}.")
        warn(f"{name} is not trained as an embedder. `bertforge finetune` with data.task=embedding makes it one.")
        spec = inferred_spec("embedding")
    return Predictor(open_task_model(name, device, backbone, spec=spec))


def embedded(predictor: Predictor, examples: Iterable[Example], prefix: str = "") -> Chunks:
    """Yield the examples with their vectors, a few thousand at a time."""
    remaining, cut = iter(examples), 0
    while chunk := list(_next_chunk(remaining)):
        outputs = list(predictor.outputs([Example(prefix + example.text) for example in chunk]))
        cut += sum(predictor.windows.is_cut(output.encoded) for output in outputs)
        yield chunk, np.stack([output.windows[0] for output in outputs])
    if cut:
        window = predictor.model.spec.window
        warn(f"Of {counted(cut, 'text')}, the model reads only the first {window} tokens. Split those into passages.")


def _next_chunk(examples: Iterator[Example]) -> Iterator[Example]:
    characters = 0
    for example in islice(examples, CHUNK):
        yield example
        if (characters := characters + len(example.text)) >= CHUNK_CHARACTERS:
            return


def embed_file(predictor: Predictor, name: str, settings: FileSettings, split: str, out: Path, prefix: str) -> int:
    """Write a vector for each row, and return their number."""
    require_new_file(out)
    if (write := {".npy": _write_array, ".jsonl": _write_lines}.get(out.suffix.lower())) is None:
        raise UserError(f"Cannot tell the format of {out}. End its name in .npy or .jsonl.")
    columns = predictor.model.spec.columns
    examples = stream_texts(name, settings, split, Expected({} if "pair" in columns else columns))
    out.parent.mkdir(parents=True, exist_ok=True)
    with new_file(out) as staging, staging.open("wb") as file:
        return write(file, embedded(predictor, examples, prefix))


def _write_array(file: BinaryIO, chunks: Chunks) -> int:
    """NumPy pads its header so that the number of rows can grow in place."""
    rows = 0
    for _, vectors in chunks:
        rows += len(vectors)
        file.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, vectors.shape[1])}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(vectors.astype("<f4").tobytes())
    return rows


def _write_lines(file: BinaryIO, chunks: Chunks) -> int:
    rows = 0
    for examples, vectors in chunks:
        rows += len(vectors)
        for example, vector in zip(examples, vectors, strict=True):
            file.write(json_lines([origin_of(example) | {"embedding": vector.tolist()}]))
    return rows
