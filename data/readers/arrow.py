"""Read Parquet and Arrow files, and data sets of the Hugging Face Hub."""

from collections.abc import Iterable, Iterator
from itertools import count
from os import fspath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...common.console import warn
from ...common.errors import UserError
from ..settings import HUB_PREFIX
from .records import FilePath, Record, Request

_BATCH_ROWS = 256


def read_arrow(path: FilePath, request: Request, parquet: bool) -> Iterator[Record]:
    try:
        with pa.OSFile(fspath(path)) as raw:  # the pages of a mapped file would count as this process's memory
            if parquet:
                file = pq.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
                batches = file.iter_batches(_BATCH_ROWS, columns=request.columns(file.schema_arrow.names, path))
            elif raw.read(6) == b"ARROW1":
                file = pa.ipc.open_file(raw)
                batches = map(file.get_batch, range(file.num_record_batches))
            else:
                raw.seek(0)
                batches = pa.ipc.open_stream(raw)
            yield from arrow_records(batches, request, path)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        kind = "Parquet" if parquet else "Arrow"
        raise UserError(f"{path} is not a whole {kind} file ({error}). Copy it again.") from error


def arrow_records(batches: Iterable[pa.RecordBatch], request: Request, where: object) -> Iterator[Record]:
    numbers = count(1)
    for batch in batches:
        batch = batch.select(request.columns(batch.schema.names, where))
        classes = {} if request.only_column else _class_names(batch.schema)
        for start in range(0, len(batch), _BATCH_ROWS):
            for row in batch.slice(start, _BATCH_ROWS).to_pylist():
                yield Record(f"row {next(numbers)}", row, classes)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Read the class names of each label column. `datasets` stores labels as numbers, and their names in the schema."""
    import datasets

    features = datasets.Features.from_arrow_schema(schema).items()
    return {name: names for name, one in features if (names := getattr(getattr(one, "feature", one), "names", None))}


def evaluation_split(name: str) -> str:
    """Choose a data set's test split, or its validation split if there is none or its labels are withheld."""
    splits = open_data_set(name, None, streaming=True)
    for start in ("test", "val", "dev", "eval"):
        for split in sorted(split for split in map(str, splits) if split.lower().startswith(start)):
            if not all(row.get("label", 0) in (-1, None) for row in splits[split].take(_BATCH_ROWS)):
                warn(f"Reading the split {split} of {name}.")
                return split
    raise UserError(f"{name} has no labelled test or validation split. Choose among {list(splits)} with --split.")


def open_data_set(name: str, split: str | None, streaming: bool) -> Any:
    """Without `split`, return all splits by name."""
    import datasets

    repository, _, config = name.removeprefix(HUB_PREFIX).partition(":")
    try:
        return datasets.load_dataset(repository, config or None, split=split, streaming=streaming)
    except Exception as error:  # the Hub's client and each format's library raise their own types
        raise UserError(
            f"Cannot open the data set {name}{f', split {split}' if split else ''}: "
            f"{' '.join(str(error).split())[:400]} Name it as {HUB_PREFIX}OWNER/NAME[:CONFIG]."
        ) from error
