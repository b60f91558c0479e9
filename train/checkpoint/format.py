"""The checkpoint format: unsharded fp32 tensors by name, independent of rank count, precision and DeepSpeed version."""

import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...common.errors import UserError
from ...common.files import checksum, new_directory
from ...common.gpus import Precision
from ...data.manifest import Vocabulary
from ...data.stream.mixture import Mixture
from ...data.stream.order import Leg
from ..settings import Provenance, Settings
from .progress import Progress, legs_after

FORMAT_VERSION = 2
RECORD = "checkpoint.json"
SUMS = "SHA256SUMS"
WEIGHTS = "weights"
MOMENTS = ("exp_avg", "exp_avg_sq")


class Record(BaseModel, frozen=True):
    """The contents of checkpoint.json: everything that a resume or an export needs besides the tensors."""

    format_version: int = FORMAT_VERSION
    progress: Progress
    settings: Settings
    corpus_fingerprint: str
    tokenizer: Vocabulary
    precision: Precision
    ranks: int
    loss_scaler: dict[str, int | float]
    extra: bool = False  # saved only for its held-out loss, so it does not count towards checkpoint.keep
    legs: list[Leg] = []  # a run that began in format 1 has none, and keeps that format's data order
    provenance: Provenance | None = None  # None in format 1

    @classmethod
    def at_step_0(cls, settings: Settings, mixture: Mixture, precision: Precision = "fp32", ranks: int = 1) -> Self:
        return cls(
            progress=Progress(),
            settings=settings,
            corpus_fingerprint=mixture.fingerprint,
            tokenizer=mixture.vocabulary,
            precision=precision,
            ranks=ranks,
            loss_scaler={},
            legs=legs_after(0, settings.schedules),
            provenance=settings.provenance,
        )


@dataclass(frozen=True, order=True)
class Checkpoint:
    step: int
    path: Path

    def record(self) -> Record:
        return Record.model_validate_json((self.path / RECORD).read_bytes())

    def intact_record(self) -> Record | None:
        """Return the record if it matches its checksum. This does not read the tensors."""
        with suppress(OSError, ValueError):
            if _checksum_line(self.path / RECORD) in (self.path / SUMS).read_text().splitlines():
                return self.record()
        return None

    def tensors(self, part: str) -> dict[str, Tensor]:
        return load_file(self.path / f"{part}.safetensors")

    def damage(self) -> str | None:
        """Describe what is wrong with the files, or return None. A newer format raises an error instead."""
        try:
            version = json.loads((self.path / RECORD).read_bytes())["format_version"]
            if version > FORMAT_VERSION:
                raise UserError(
                    f"{self.path} has checkpoint format {version}, and this bertforge reads up to "
                    f"{FORMAT_VERSION}. Upgrade bertforge."
                )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return f"{RECORD} is missing or unreadable"
        for name in (SUMS, *_FILES):
            if not (self.path / name).is_file():
                return f"{name} is missing"
        recorded = (self.path / SUMS).read_text(errors="replace").splitlines()
        for name in _FILES:
            if _checksum_line(self.path / name) not in recorded:
                return f"{name} does not match its checksum"
        return None


_FILES = (RECORD, *(f"{part}.safetensors" for part in (WEIGHTS, *MOMENTS)))


def list_checkpoints(folder: Path) -> list[Checkpoint]:
    """Return the checkpoints in `folder`, oldest first."""
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return sorted(Checkpoint(int(name[1]), folder / name[0]) for name in names if name)


def write_checkpoint(folder: Path, record: Record, parts: Iterable[tuple[str, dict[str, Tensor]]]) -> None:
    step = record.progress.step
    try:
        with new_directory(folder / f"step-{step:08d}") as staging, ThreadPoolExecutor() as pool:
            (staging / RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")
            # Write the files in parallel, because a preempted job has little time to save.
            written = [pool.submit(_write_part, staging / f"{part}.safetensors", tensors) for part, tensors in parts]
            sums = [_checksum_line(staging / RECORD), *(part.result() for part in written)]
            (staging / SUMS).write_text("".join(f"{line}\n" for line in sums))
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"Could not save step {step} in {folder}: {error}. Earlier checkpoints are intact. "
            "Fix that, then run the same command to resume."
        ) from error


def _write_part(path: Path, tensors: dict[str, Tensor]) -> str:
    save_file(tensors, path)
    return _checksum_line(path)


def _checksum_line(path: Path) -> str:
    return f"{checksum(path)}  {path.name}"
