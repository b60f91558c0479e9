"""`bertforge finetune`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..data.errors import UserError
from ..data.files import checksum
from ..data.keyed import key
from ..tasks.examples import TaskFile
from ..tasks.files import read_task
from ..tasks.finetune import Job, finetune, require_ours
from ..tasks.settings import FileSettings, FinetuneSettings
from ..train.checkpoint import SUMS
from ..train.hardware import choose_precision, native_precisions
from ..train.lock import RunLock
from ..train.run_dir import run_and_step
from .devices import keep_freed_memory
from .export import export_run
from .models import best_device, find_model
from .notices import warn
from .pretrain import exported_step


def read_aloud(name: str, asked: FileSettings, labelled: bool = True, split: str = "train") -> TaskFile:
    file = read_task(name, asked, labelled, split)
    warn("\n".join(file.notes))
    return file


def finetune_files(
    model: str, train: str, dev: str | None, out: Path, settings: FinetuneSettings, backbone: str | None
) -> dict[str, Any]:
    require_ours(out)
    examples = read_aloud(train, settings.data)
    asked = settings.data.model_copy(update={"task": examples.kind})
    return finetune_examples(
        model, examples, read_aloud(dev, asked, split="validation") if dev else None, out, settings, backbone
    )


def finetune_examples(
    model: str,
    train: TaskFile,
    dev: TaskFile | None,
    out: Path,
    settings: FinetuneSettings,
    backbone: str | None = None,
) -> dict[str, Any]:
    device = best_device()
    os.environ.setdefault("DS_ACCELERATOR", device.type)  # the Trainer imports DeepSpeed, which else warns
    if device.type == "cpu":
        keep_freed_memory()
    precision = settings.train.precision
    if precision == "auto" or device.type == "cuda":
        precision = choose_precision(precision, [native_precisions(device)])
    elif precision == "fp16":
        raise UserError("train.precision=fp16 needs a GPU for fine-tuning. Use bf16 or fp32.")
    settings = settings.model_copy(update={"train": settings.train.model_copy(update={"precision": precision})})
    with stock_folder(model, lasting=settings.method.light) as folder, _holding(out):
        return finetune(Job(folder, identity_of(model), train, dev, out, settings, device, warn, backbone))


def identity_of(name: str) -> str:
    """The same for the same weights, wherever they lie. A Hub name stands for itself."""
    found = find_model(name)
    files = sorted(Path(found).glob("*.safetensors")) if isinstance(found, str) else [found.path / SUMS]
    return f"{key(*map(checksum, files)):016x}" if files else name


@contextmanager
def stock_folder(name: str, lasting: bool) -> Iterator[str]:
    """What `from_pretrained` takes."""
    found, run = find_model(name), run_and_step(name)[0]
    if isinstance(found, str):
        yield found
    elif found.step == exported_step(run):
        yield str(run.export)
    elif lasting:
        raise UserError(
            f"This method's result needs its backbone for good, and a run removes old checkpoints. Start from an "
            f"export:\n  bertforge export {run.path} --step {found.step} --out DIR"
        )
    else:
        with tempfile.TemporaryDirectory() as scratch:
            export_run(run.path, Path(scratch, "model"), found.step)
            yield str(Path(scratch, "model"))


@contextmanager
def _holding(out: Path) -> Iterator[None]:
    require_ours(out)
    try:
        with closing(RunLock(out)) as lock:
            lock.acquire()
            yield
    finally:
        with suppress(OSError):  # a refusal leaves no folder, and a finished model no lock
            for released in out.glob(".lock/*.released"):
                released.unlink()
            (out / ".lock").rmdir()
            out.rmdir()
