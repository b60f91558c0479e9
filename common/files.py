"""Atomic writes: a file or folder appears complete or not at all, even after a power cut."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from .errors import UserError

PARTIAL = ".partial-"


def local_path(name: str | Path) -> Path:
    """Refuse a URL, which `Path` would take for a folder with a name such as "s3:"."""
    if (url := re.fullmatch(r"([a-zA-Z][\w+.-]+):/+(.*)", str(name))) and not Path(name).exists():
        raise UserError(
            f"{url[1]}://{url[2]} is a URL, and only a file system path works here. "
            "Mount the storage and give the path, or work in a local folder and copy the files."
        )
    return Path(name)


@contextmanager
def new_directory(target: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a hidden folder, next to `target` or in `scratch`, that is renamed to `target` if the block succeeds."""
    require_empty(target)
    target = target.resolve()
    staging = _staging_path(scratch / target.name if scratch else target)
    staging.mkdir(parents=True)
    try:
        yield staging
        # safetensors makes its files private, so reset every file to the permissions that the umask gives.
        mode = staging.stat().st_mode & 0o666
        for path in staging.rglob("*"):
            if path.is_file():
                path.chmod(mode)
            sync(path)
        _publish(staging, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def require_empty(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} already exists. Name a new folder, or remove this one first.")


def require_new_file(target: Path) -> None:
    if target.exists():
        raise UserError(f"{target} already exists. Name a new file, or remove this one first.")


def remove_directory(target: Path) -> None:
    """Rename the folder before deleting it, so that a kill cannot leave half of it under its real name."""
    shutil.rmtree(target.rename(_staging_path(target)))


def set_aside(target: Path, reason: str) -> Path:
    """Rename `target` to REASON-N-NAME, which frees its name without deleting anything. Return the new path."""
    names = (target.with_name(f"{reason}-{number}-{target.name}") for number in count(1))
    return target.rename(next(name for name in names if not name.exists()))


@contextmanager
def new_file(target: Path) -> Iterator[Path]:
    """Yield a hidden path that replaces `target` if the block succeeds."""
    staging = _staging_path(target)
    try:
        yield staging
        _publish(staging, target)
    finally:
        staging.unlink(missing_ok=True)


def replace_text(target: Path, text: str) -> None:
    with new_file(target) as staging:
        staging.write_text(text, encoding="utf-8")


def remove_partials(folder: Path) -> None:
    """Delete the partial files that killed writers left behind. The caller must be the folder's only writer."""
    for path in folder.glob(f"{PARTIAL}*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _staging_path(target: Path) -> Path:
    return target.with_name(f"{PARTIAL}{target.name}-{uuid.uuid4().hex[:8]}")


def _publish(staging: Path, target: Path) -> None:
    sync(staging)
    staging.replace(target)
    sync(target.parent)
