"""Resolve the files, folders, patterns and data sets that the user names, and batch them into groups of work."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...common.errors import UserError, suggestion
from ...common.files import local_path
from ..settings import Format, Source
from .arrow import HUB_PREFIX, open_data_set, read_arrow
from .json_files import read_json
from .records import COMPRESSIONS, Record, Request, format_suffix, read_lines
from .tables import read_table

if TYPE_CHECKING:
    from datasets import IterableDataset

GROUP_BYTES = 32 * 2**20
FORMATS: dict[str, Format] = {
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    **{".json": "json", ".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"},
}
# Names that sit next to the data in a downloaded or exported folder.
_NOT_DATA = {"readme", "license", "licence", "_success", "dataset_info", "dataset_infos", "__macosx"}


class File(NamedTuple):
    path: Path
    format: Format
    size: int
    version: str  # changes when the file does


class HubShard(NamedTuple):
    name: str
    rows: "IterableDataset"
    version: str
    size: int = GROUP_BYTES


Input = File | HubShard


def find_inputs(source: Source) -> list[Input]:
    """List the inputs in the order given, with folders and patterns sorted by name. A file named twice counts once."""
    inputs: dict[str, Input] = {}
    for name in map(str, source.inputs):
        for found in _hub_shards(name, source.split) if name.startswith(HUB_PREFIX) else _files(name, source):
            inputs.setdefault(found.version, found)
    return list(inputs.values())


def read_records(path: Path, kind: Format, request: Request) -> Iterator[Record]:
    if kind in ("json", "jsonl"):
        return read_json(path, request)
    if kind in ("csv", "tsv"):
        return read_table(path, request)
    if kind in ("parquet", "arrow"):
        return read_arrow(path, request, parquet=kind == "parquet")
    return (Record(f"line {number}", line) for number, line in read_lines(path, request.encoding))


def grouped(inputs: list[Input]) -> list[list[Input]]:
    """Group small files together, so that a million of them do not become a million units of work."""
    groups: list[list[Input]] = []
    size = GROUP_BYTES
    for found in inputs:
        if size >= GROUP_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(found)
        size += found.size
    return groups


def _files(name: str, source: Source) -> Iterator[File]:
    path = local_path(name).expanduser()
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        hub = f" A data set on the Hub is named {HUB_PREFIX}{name}." if len(path.parts) == 2 and not path.suffix else ""
        raise UserError(f"{name} does not exist.{suggestion(name, map(str, path.parent.glob('*'))) or hub}")
    for found in paths:
        yield from _files_at(found, source)


def _files_at(path: Path, source: Source) -> Iterator[File]:
    if not path.is_dir():
        yield _file(path, source.format or FORMATS.get(format_suffix(path)))
    elif (path / "dataset_dict.json").exists() or all((path / n).exists() for n in ("state.json", "dataset_info.json")):
        yield from (_file(shard, "arrow") for shard in _saved_shards(path, source.split))
    else:
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith(".") and entry.stem.lower() not in _NOT_DATA:
                yield from _files_at(entry, source)


def _file(path: Path, kind: Format | None) -> File:
    if kind is None:
        raise UserError(
            f"Cannot tell the format of {path} from its name. Inputs end in {', '.join(FORMATS)}, optionally "
            f"followed by {', '.join(COMPRESSIONS)}. Give --format, or name only the data files, as in 'folder/*.txt'."
        )
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Save its content to a file first.")
    status = path.stat()
    return File(path, kind, status.st_size, f"{path.resolve()} {status.st_size} {status.st_mtime_ns}")


def _saved_shards(folder: Path, split: str) -> list[Path]:
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{folder} is not a complete save_to_disk folder ({error}). Save it again.") from error
    if isinstance(saved, datasets.DatasetDict):
        if split not in saved:
            raise UserError(f"{folder} has no split {split}. Choose one of {list(saved)} with --split.")
        saved = saved[split]
    return [Path(file["filename"]) for file in saved.cache_files]


def _hub_shards(name: str, split: str) -> Iterator[HubShard]:
    rows = open_data_set(name, split, streaming=True)
    for index in range(count := rows.num_shards):
        yield HubShard(f"{name}, shard {index + 1}", rows.shard(count, index), f"{name} {split} {index} of {count}")
