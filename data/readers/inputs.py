"""Resolve the files, folders, patterns, URLs and data sets that the user names, and batch them into groups."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, get_args

from ...common.console import counted, listed, warn
from ...common.errors import UserError, suggestion
from ...common.files import local_path
from ..settings import HUB_PREFIX, Format, Source
from .arrow import open_data_set
from .formats import PLAIN_TEXT, format_of
from .remote import RemoteFile, is_remote, list_remote, without_secrets
from .splits import other_splits

if TYPE_CHECKING:
    from datasets import IterableDataset

GROUP_BYTES = 32 * 2**20
MANY_FILES = 20
# Names that sit next to the data in a downloaded or exported folder.
_NOT_DATA = {"readme", "license", "licence", "_success", "dataset_info", "dataset_infos", "__macosx", "node_modules"}

_HIDDEN = re.compile(r"(^|/)(\.|~\$)")  # Office keeps ~$NAME while NAME is open

Peers = Literal["none", "few", "many"]
Location = Path | RemoteFile
AnyLocation = TypeVar("AnyLocation", bound=Location)


class File(NamedTuple):
    path: Location
    format: Format
    size: int
    version: str  # changes when the file does
    peers: Peers = "none"  # how many other inputs there are, which hints at whether a file is one document
    is_stray: bool = False  # among text files or source code, a JSON file or a table need not hold text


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
    peers: Peers = "many" if len(inputs) >= MANY_FILES else "few" if len(inputs) > 1 else "none"
    return [found._replace(peers=peers) if isinstance(found, File) else found for found in inputs.values()]


def identity(found: Input) -> str:
    """Return a string that changes when the input's documents may have."""
    return found.version if isinstance(found, HubShard) else repr((found.version, found.peers, found.is_stray))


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
    if is_remote(name):
        found = list_remote(name)
        if isinstance(found, RemoteFile):
            yield _file(found, source)
        elif "*" in name:
            yield from (_file(file, source) for file in _of_known_format(found, source))
        else:
            folder = without_secrets(name).rstrip("/")
            yield from _folder(folder, {str(file)[len(folder) + 1 :]: file for file in found}, source)
        return
    path = local_path(name).expanduser()
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        hub = f" A data set on the Hub is named {HUB_PREFIX}{name}." if len(path.parts) == 2 and not path.suffix else ""
        raise UserError(f"{name} does not exist.{suggestion(name, map(str, path.parent.glob('*'))) or hub}")
    for match in paths if path.exists() else _of_known_format(paths, source):
        if match.is_dir():
            files = {str(file.relative_to(match)): file for file in _walk(match, source.split)}
            yield from _folder(str(match), files, source)
        else:
            yield _file(match, source)


def _walk(folder: Path, split: str) -> Iterator[Path]:
    is_saved_split = (folder / "state.json").exists() and (folder / "dataset_info.json").exists()
    if is_saved_split or (folder / "dataset_dict.json").exists():
        yield from _saved_shards(folder, split)
        return
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith("."):
            yield from _walk(entry, split) if entry.is_dir() else [entry]


def _folder(folder: str, files: Mapping[str, Location], source: Source) -> Iterator[File]:
    """Choose the data among a folder's files, which are keyed by their names relative to it."""
    files = {name: file for name, file in files.items() if not _HIDDEN.search(name)}
    extras = {name for name in files if _NOT_DATA & {PurePosixPath(part).stem.lower() for part in name.split("/")}}
    _say_left_out([files[name] for name in sorted(extras)], "that only come with the data")
    known = set(_of_known_format([file for name, file in files.items() if name not in extras], source))
    names = [name for name, file in files.items() if file in known]
    formats = {name: source.format or format_of(files[name].name) for name in names}
    others = other_splits([name for name in names if formats[name] != "code"], source.split, folder)
    left_out = [files[name] for name in sorted(others)]
    _say_left_out(left_out, f"outside the split {source.split}", "To add one to it, name that file.")
    is_stray = 4 * sum(kind not in (*PLAIN_TEXT, "html") for kind in formats.values()) <= len(names)
    return (_file(files[name], source)._replace(is_stray=is_stray) for name in names if name not in others)


def _of_known_format(paths: list[AnyLocation], source: Source) -> list[AnyLocation]:
    unknown = [path for path in paths if not (source.format or format_of(path.name))]
    unknown = [path for path in unknown if not (isinstance(path, Path) and path.is_dir())]
    _say_left_out(unknown, "of no known kind", "--format reads every file as one kind.")
    return list(filterfalse(set(unknown).__contains__, paths))


def _say_left_out(paths: Sequence[Location], which: str, advice: str = "") -> None:
    if paths:
        warn(f"Skipped {counted(len(paths), 'file')} {which}: {listed(list(map(str, paths)))}. {advice}".strip())


def _file(path: Location, source: Source) -> File:
    if (kind := source.format or format_of(path.name)) is None:
        raise UserError(
            f"Cannot tell the format of {path} from its name. Give it a suffix such as .txt, .jsonl, .csv or .py, "
            f"or give one of these as --format: {', '.join(get_args(Format))}."
            + " The URL of a folder ends in /."
            * isinstance(path, RemoteFile)
        )
    if isinstance(path, RemoteFile):
        return File(path, kind, GROUP_BYTES if path.size is None else path.size, path.version)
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
    return [folder / os.path.relpath(file["filename"], folder) for file in saved.cache_files]


def _hub_shards(name: str, split: str) -> Iterator[HubShard]:
    rows = open_data_set(name, split, streaming=True)
    for index in range(count := rows.num_shards):
        yield HubShard(f"{name}, shard {index + 1}", rows.shard(count, index), f"{name} {split} {index} of {count}")
