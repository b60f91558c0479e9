"""A run's own copy of its teacher, so that a resume needs neither the original nor `transformers`."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...common.errors import UserError
from ...common.files import checksum, new_directory, remove_directory
from ...model.heads import PretrainingModel
from ...model.settings import ModelSettings
from ..settings import Settings
from .run_dir import RunDir, parse_run_name

_RECORD, _WEIGHTS = "teacher.json", "weights.safetensors"


class Teacher(NamedTuple):
    model: ModelSettings
    weights: dict[str, Tensor]


class TeacherRecord(BaseModel):
    name: str
    tokenizer: str  # its fingerprint
    model: ModelSettings
    sha256: str


def find_copy(settings: Settings, tokenizer: str | None = None) -> tuple[Path, TeacherRecord] | None:
    """Find a copy of distill.teacher in this run, or in the run that it branches from."""
    origin = [parse_run_name(settings.run.origin)[0]] if settings.run.origin else []
    for run in (RunDir(settings.run.dir), *origin):
        record = _record_in(run.teacher)
        if record and record.name == settings.distill.teacher and tokenizer in (None, record.tokenizer):
            return run.teacher, record
    return None


def require_intact(folder: Path, record: TeacherRecord) -> None:
    if not (folder / _WEIGHTS).is_file() or checksum(folder / _WEIGHTS) != record.sha256:
        raise _damaged(folder, record.name)


def require_replaceable(settings: Settings) -> None:
    """Only the copy of an earlier attempt may make way for a new one."""
    folder = RunDir(settings.run.dir).teacher
    if folder.exists() and _record_in(folder) is None:
        raise _damaged(folder, str(settings.distill.teacher))


def _damaged(folder: Path, name: str) -> UserError:
    return UserError(
        f"{folder} is damaged, or is not the run's own copy of its teacher. Restore it, or move it away to have "
        f"{name} copied as it is today."
    )


def _record_in(folder: Path) -> TeacherRecord | None:
    with suppress(OSError, ValueError):
        return TeacherRecord.model_validate_json((folder / _RECORD).read_bytes())
    return None


def write_copy(settings: Settings, tokenizer: str, teacher: Teacher | Path) -> None:
    """Store a teacher that was just imported, or another run's copy of it."""
    folder = RunDir(settings.run.dir).teacher
    if teacher == folder:
        return
    if folder.exists():
        remove_directory(folder)
    try:
        with new_directory(folder) as staging:
            if isinstance(teacher, Path):
                shutil.copytree(teacher, staging, dirs_exist_ok=True)
                return
            save_file(teacher.weights, staging / _WEIGHTS)
            name, digest = str(settings.distill.teacher), checksum(staging / _WEIGHTS)
            record = TeacherRecord(name=name, tokenizer=tokenizer, model=teacher.model, sha256=digest)
            (staging / _RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")
    except (OSError, SafetensorError) as error:
        raise UserError(f"Could not copy the teacher to {folder}: {error}. Fix that, and start again.") from error


def load_teacher(run: RunDir, vocab_size: int, device: torch.device, dtype: torch.dtype) -> PretrainingModel:
    record = TeacherRecord.model_validate_json((run.teacher / _RECORD).read_bytes())
    with torch.device("meta"):
        model = PretrainingModel(record.model, vocab_size)
    model.to(dtype).to_empty(device=device).load_state_dict(load_file(run.teacher / _WEIGHTS))
    return model.eval().requires_grad_(False)
