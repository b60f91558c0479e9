"""Tokenize inputs into a corpus, on any number of cores and machines. A killed job resumes where it stopped.

Each group of inputs is cut into parts of a few megabytes, which workers tokenize into a work folder. A part's path
hashes its inputs and options, so any part found there is valid. The task that sees all parts finished merges them.
"""

import multiprocessing
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel
from transformers import PreTrainedTokenizerFast

from ...common.console import warn
from ...common.errors import UserError
from ...common.files import new_directory, replace_text, require_empty
from ...common.hashing import key
from ...common.lock import DirectoryLock, InUse
from ...common.workers import hidden_main_module
from ..chinese import chinese_extra
from ..manifest import FORMAT_VERSION, MANIFEST, Manifest, Vocabulary
from ..readers.documents import ReadCounts, no_text, read_documents
from ..readers.inputs import File, Input, find_inputs, grouped, identity
from ..settings import Preparation, Source
from ..tokenizer.load import describe, document_backend
from .merge import merge_parts
from .worker import WorkerConfig, start_worker, write_part

_DOCUMENT_COST = 50  # the fixed cost of a document in memory and time, expressed in bytes


class Workers(NamedTuple):
    """The number of processes to start, and this command's zero-based index among the tasks of a job array."""

    processes: int = 1
    task: int = 0
    tasks: int = 1


SINGLE_PROCESS = Workers()


class Prepared(NamedTuple):
    manifest: Manifest
    read_counts: ReadCounts


class _ReadSummary(BaseModel):
    """The record that is written once a group has been read to its end."""

    parts: int
    read_counts: ReadCounts


@dataclass(frozen=True)
class _Group:
    source: Source
    inputs: list[Input]
    folder: Path

    def part(self, index: int) -> Path:
        return self.folder / f"{index:06d}.arrow"

    def read(self) -> _ReadSummary | None:
        with suppress(FileNotFoundError):
            return _ReadSummary.model_validate_json((self.folder / "read.json").read_bytes())
        return None

    def is_done(self, turn: int = 0, turns: int = 1) -> bool:
        read = self.read()
        return read is not None and all(self.part(index).exists() for index in range(turn, read.parts, turns))


# The arguments are the stage, the fraction of its files that is done, and the characters read so far.
OnProgress = Callable[[str, float, int], None]


def is_finished(out: Path) -> bool:
    return (out / MANIFEST).exists()


def work_folder(out: Path) -> Path:
    out = out.resolve()
    return out.with_name(f".{out.name}.preparing")


def prepare_corpus(
    source: Source,
    tokenizer: PreTrainedTokenizerFast,
    out: Path,
    preparation: Preparation = Preparation(),  # noqa: B008
    workers: Workers = SINGLE_PROCESS,
    on_progress: OnProgress = lambda *progress: None,
) -> Prepared | None:
    """Build the corpus. Return None if another task of the job array will write it, or already has."""
    if workers.tasks > 1 and is_finished(out):  # a task may start after the others have finished
        return None
    if not 0 <= (fraction := preparation.held_out_fraction or 0) <= 1:
        raise UserError(f"--held-out is a fraction from 0 to 1, such as 0.01, and not {fraction:g}.")
    if preparation.chinese_words:
        chinese_extra("rjieba")  # report a missing library once here, not in each worker
    require_empty(out)
    work = work_folder(out)
    if workers.tasks == 1 and work.exists():
        warn(f"Resuming from the finished parts in {work}.")
    tokenizer_json = document_backend(tokenizer).to_str()
    config = WorkerConfig(tokenizer_json, describe(tokenizer), preparation.sentences, preparation.chinese_words)
    groups = _groups(source, preparation, config.vocabulary, work)
    _tokenize(_own_parts(groups, preparation, workers, on_progress), config, workers.processes)
    with closing(DirectoryLock(work)) as lock:
        if all(group.is_done() for group in groups) and _try_to_acquire(lock) and not is_finished(out):
            merge = partial(merge_parts, tokenizer, preparation, partial(on_progress, "Writing shards"))
            return _finish(groups, source, out, lock, merge)
    if is_finished(out):
        shutil.rmtree(work, ignore_errors=True)  # remove what this task wrote after another had merged
    return None


def _groups(source: Source, preparation: Preparation, vocabulary: Vocabulary, work: Path) -> list[_Group]:
    """Group the held-out inputs, if the user gave any, and then the others."""
    # Parts made before a bad record stay valid with --skip-bad, and the held-out split is made only in the merge.
    marks = preparation.sentences, preparation.chinese_words, preparation.part_bytes

    def groups_of(origin: Source, inputs: list[Input]) -> list[_Group]:
        if not inputs:
            raise no_text(origin, ReadCounts())
        options = repr((FORMAT_VERSION, vocabulary, replace(origin, inputs=(), skip_bad=False), marks))
        return [_Group(origin, some, work / f"{key(options, *map(identity, some)):016x}") for some in grouped(inputs)]

    if (own := preparation.held_out_inputs) is None:
        return groups_of(source, find_inputs(source))
    given = find_inputs(own)
    versions = {found.version for found in given}
    if not (others := [found for found in find_inputs(source) if found.version not in versions]):
        raise UserError("Every input is also named as --held-out, so nothing is left to train on.")
    if any(isinstance(found, File) and found.peers == "many" for found in others):  # so that a copy is read alike
        given = [found._replace(peers="many") if isinstance(found, File) else found for found in given]
    return groups_of(own, given) + groups_of(source, others)


def _try_to_acquire(lock: DirectoryLock) -> bool:
    try:
        lock.acquire()
    except (InUse, FileNotFoundError):  # another task is merging, or has just finished and removed the work folder
        return False
    return True


def _own_parts(
    groups: list[_Group], preparation: Preparation, workers: Workers, on_progress: OnProgress
) -> Iterator[tuple[list[str], Path]]:
    """Yield this task's unfinished parts. Tasks take whole groups, or take turns within one if groups are too few."""
    turn, first = divmod(workers.task, len(groups))
    own, turns, characters = groups[first :: workers.tasks], len(range(first, workers.tasks, len(groups))), 0
    for done, group in enumerate(own):
        if group.is_done(turn, turns):
            continue
        read_counts, count = ReadCounts(), 0
        documents = read_documents(group.inputs, group.source, read_counts)
        for texts in _cut_into_parts(documents, preparation.part_bytes):
            if count % turns == turn and not group.part(count).exists():
                group.folder.mkdir(parents=True, exist_ok=True)
                yield texts, group.part(count)
            count, characters = count + 1, characters + sum(map(len, texts))
            on_progress("Tokenizing", done / len(own), characters)
        group.folder.mkdir(parents=True, exist_ok=True)
        replace_text(group.folder / "read.json", _ReadSummary(parts=count, read_counts=read_counts).model_dump_json())


def _cut_into_parts(documents: Iterable[str], part_bytes: int) -> Iterator[list[str]]:
    texts: list[str] = []
    size = 0
    for text in documents:
        texts.append(text)
        size += (len(text) if text.isascii() else len(text.encode())) + _DOCUMENT_COST
        if size >= part_bytes:
            yield texts
            texts, size = [], 0
    if texts:
        yield texts


def _tokenize(parts: Iterable[tuple[list[str], Path]], config: WorkerConfig, workers: int) -> None:
    pending, spawn = deque[Future[None]](), multiprocessing.get_context("spawn")
    try:
        with hidden_main_module(), ProcessPoolExecutor(workers, spawn, start_worker, (config,)) as pool:
            for texts, path in parts:
                pending.append(pool.submit(write_part, texts, path))
                if len(pending) > workers + 1:  # reading is faster than tokenizing, and would fill the memory
                    pending.popleft().result()
            for future in pending:
                future.result()
    except BrokenProcessPool as error:
        raise UserError("A worker died, perhaps for lack of memory. Rerun with fewer --workers to resume.") from error


def _finish(
    groups: list[_Group], source: Source, out: Path, lock: DirectoryLock, merge: Callable[..., Manifest]
) -> Prepared:
    work, read_counts, given, parts = work_folder(out), ReadCounts(), list[Path](), list[Path]()
    for group in groups:
        if read := group.read():
            read_counts.add(read.read_counts)
            (parts if group.source is source else given).extend(map(group.part, range(read.parts)))
    if not parts or (groups[0].source is not source and not given):
        shutil.rmtree(work)
        raise no_text(groups[0].source if parts else source, read_counts)
    for abandoned in work.glob("merge-*"):
        shutil.rmtree(abandoned)
    scratch = Path(tempfile.mkdtemp(prefix="merge-", dir=work))
    try:
        with new_directory(out, scratch) as staging:
            manifest = merge(given, parts, read_counts, staging, scratch)
            lock.require_held()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    shutil.rmtree(work, ignore_errors=True)  # a late task may be doing the same
    return Prepared(manifest, read_counts)
