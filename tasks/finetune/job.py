"""One fine-tuning, from examples to a calibrated model and its report."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from transformers import set_seed

from ...common.console import warn
from ...common.devices import best_device, keep_freed_memory, native_precisions
from ...common.errors import UserError
from ...common.files import checksum, new_directory, remove_directory, replace_text
from ...common.gpus import choose_precision
from ...common.hashing import key
from ...common.lock import DirectoryLock
from ...common.settings import compare, flatten, list_changes
from ..calibration import calibrated
from ..examples import Example, TaskFile
from ..kinds import get_kind
from ..kinds.kind import Scale, Scored
from ..models.spec import PLAN, SPEC, Spec, weights_identity
from ..models.task_model import TaskModel, find_spec, new_task_model, open_task_model
from ..predictor import Predictor
from ..report import SCORES, write_report
from ..scores import score, unknown_labels
from ..settings import FinetuneSettings
from .augment import Perturber
from .trainer import Feature, Training, train

REPORT, WORK, TENSORBOARD = "report", "work", "tensorboard"


_FREE_ON_RESUME = ("train.precision",)


class Job(NamedTuple):
    model: str  # what from_pretrained takes
    train: TaskFile
    dev: TaskFile | None
    out: Path
    settings: FinetuneSettings
    backbone: str | None = None  # where the backbone of a PEFT model has moved to
    identity: str | None = None  # what a resume must start from again; by default that of `model`


def finetune(job: Job) -> dict[str, Any]:
    """Returns the scores on the dev set. The same job resumes, and a finished one is left as it is."""
    device, precision = best_device(), job.settings.train.precision
    if device.type == "cpu":
        keep_freed_memory()
    if precision == "auto" or device.type == "cuda":
        precision = choose_precision(precision, [native_precisions(device)])
    elif precision == "fp16":
        raise UserError("train.precision=fp16 needs a GPU for fine-tuning. Use bf16 or fp32.")
    section = job.settings.train.model_copy(update={"precision": precision})
    job = job._replace(settings=job.settings.model_copy(update={"train": section}))
    with _holding(job.out) as lock:
        plan = _plan(job)
        _require_the_same(job.out, plan)
        if not (job.out / SPEC).exists():
            _train_and_publish(job, plan, lock)
        with suppress(FileNotFoundError):
            remove_directory(job.out / WORK)
    return dict(json.loads((job.out / REPORT / SCORES).read_bytes()))


@contextmanager
def _holding(out: Path) -> Iterator[DirectoryLock]:
    require_ours(out)
    try:
        with closing(DirectoryLock(out, "name another --out")) as lock:
            lock.acquire()
            yield lock
    finally:
        with suppress(OSError):  # a refusal leaves no folder, and a finished model no lock
            for released in out.glob(".lock/*.released"):
                released.unlink()
            (out / ".lock").rmdir()
            out.rmdir()


def require_ours(out: Path) -> None:
    if out.is_file() or (not (out / PLAN).exists() and any(not path.name.startswith(".") for path in out.glob("*"))):
        raise UserError(f"{out} already exists. Name a new folder, or remove this one first.")


def _train_and_publish(job: Job, plan: dict[str, Any], lock: DirectoryLock) -> None:
    settings, out, augment = job.settings, job.out, job.settings.augment
    examples, dev = _split(job)
    set_seed(settings.run.seed)
    model, examples = _starting_point(job, examples)
    predictor, dev = Predictor(model), model.kind.match_labels(dev, model.spec)
    if unseen := unknown_labels(dev, model.spec):
        warn(f"{len(unseen)} labels of the dev set are never trained on, such as {min(unseen)}.")
    if augment.share:
        examples += Perturber(augment, settings.run.seed + 1).copies(examples, augment.share)
    perturbed = [] if augment.share is None else list(map(Perturber(augment, seed=0).perturbed, dev))
    features = _features(predictor, examples)

    def scored(examples: list[Example]) -> Scored:
        return score(model.spec.kind, examples, predictor.predict(examples))

    trained = sum(weight.numel() for weight in model.own.values())
    warn(
        f"Training {trained:,} parameters ({settings.method.name}, {settings.train.precision}) on "
        f"{len(examples):,} rows in {len(features):,} windows, and scoring on {len(dev):,}.\n"
        f"Watch: tensorboard --logdir {out / TENSORBOARD}"
    )
    out.mkdir(parents=True, exist_ok=True)
    replace_text(out / PLAN, json.dumps(plan, indent=1))
    training = Training(settings, features, lambda: scored(dev), out / WORK, out / TENSORBOARD, lock)
    facts: dict[str, Any] = {"epoch": train(model, predictor.windows, training), "trained_parameters": trained}
    model.rescale(Scale(), keep_outputs=True)  # so that a transformers pipeline gives the same values
    model.spec, predictions = calibrated(model.spec, dev, list(predictor.outputs(dev)))
    if perturbed:
        name, value = scored(perturbed).main
        facts[f"perturbed_{name}"] = value
    final = score(model.spec.kind, dev, predictions)
    lock.require_held()
    _publish(model, out, lambda folder: write_report(folder, model.kind, dev, predictions, final, **facts))


def _plan(job: Job) -> dict[str, Any]:
    def digest(file: TaskFile | None) -> str | None:
        content = hashlib.sha256()
        for one in file.examples if file else ():
            content.update(ascii((one.text, one.pair, one.label, one.tags, one.answers)).encode())
        return content.hexdigest()[:16] if file else None

    flat = {name: value for name, value in flatten(job.settings).items() if not name.startswith("data.")}
    if synonyms := job.settings.augment.synonyms:
        flat["augment.synonyms"] = checksum(synonyms.expanduser())[:16]
    identity = job.identity or weights_identity(job.model)
    return {"model": identity, "train rows": digest(job.train), "dev rows": digest(job.dev), **flat}


def _require_the_same(out: Path, plan: dict[str, Any]) -> None:
    before = json.loads((out / PLAN).read_bytes()) if (out / PLAN).exists() else plan
    if changes := compare(before, plan, _FREE_ON_RESUME):
        way_out = "Undo the changes to resume it, or name a new --out."
        raise UserError(f"{out} holds another fine-tuning:\n{list_changes(changes)}{way_out}")


def _split(job: Job) -> tuple[list[Example], list[Example]]:
    """Rows with the same text, or questions on the same context, stay on one side."""
    examples = job.train.examples
    if job.dev:
        if job.dev.pairs != job.train.pairs:
            raise UserError("One of the training and dev files has pairs of texts, and the other single ones.")
        return list(examples), job.dev.examples

    def group(example: Example) -> int:
        return key("dev", *get_kind(str(job.train.kind)).split_key(example))

    groups = sorted({*map(group, examples)})
    if len(groups) < 2:
        raise UserError("There are too few different rows to set some aside for scoring. Give a file as --dev.")
    held = {*groups[: min(max(1, round(job.settings.train.dev_share * len(groups))), len(groups) - 1)]}
    warn(f"With no --dev, train.dev_share={job.settings.train.dev_share:g} of the rows is set aside for scoring.")
    return [one for one in examples if group(one) not in held], [one for one in examples if group(one) in held]


def _starting_point(job: Job, examples: list[Example]) -> tuple[TaskModel, list[Example]]:
    """A model that already has the task's labels keeps their order, and so what its head has learnt."""
    settings, kind, known = job.settings, job.train.kind, find_spec(job.model)
    assert kind is not None
    labels = get_kind(kind).labels(job.train)
    fits = (
        known is not None and known.kind == kind and {*map(str.casefold, labels)} <= {*map(str.casefold, known.labels)}
    )
    spec = Spec(
        kind=kind,
        pairs=job.train.pairs,
        labels=known.labels if known and fits else labels,
        numbered=known.numbered if known and fits else bool(job.train.classes),
        window=settings.window.length or 0,
        overlap=settings.window.overlap,
        method=settings.method,
    )
    if len(spec.labels) == 1:
        raise UserError(f"Every row has the label {labels[0]}, so there is nothing to learn. Check data.label.")
    examples = get_kind(kind).match_labels(examples, spec)
    if not (known and known.backbone):
        model = new_task_model(job.model, spec, best_device())
    elif not fits or known.method != settings.method:
        raise UserError(
            f"{job.model} holds weights of method.name={known.method.name}, and trains on only with its own method "
            f"and labels. Start from its backbone, {known.backbone.name}."
        )
    else:
        kept = {"backbone": known.backbone, "window": spec.window or known.window}
        model = open_task_model(job.model, best_device(), job.backbone, spec=spec.model_copy(update=kept))
    model.rescale(model.kind.target_scale(examples), keep_outputs=fits)
    return model, examples


def _features(predictor: Predictor, examples: list[Example]) -> list[Feature]:
    """Cut the examples into windows with their targets, and complete the model's Spec from those."""
    model, features, targets = predictor.model, list[Feature](), []
    numbers = {label: number for number, label in enumerate(model.spec.labels)}
    for example in examples:
        encoded = predictor.windows.encode(example)
        targets.append(model.kind.targets(example, encoded, numbers))
        features += map(Feature, encoded.windows, targets[-1])
    model.spec = model.spec.model_copy(update=model.kind.fit_spec(model.spec, examples, targets))
    return features


def _publish(model: TaskModel, out: Path, report: Callable[[Path], object]) -> None:
    """The folder counts as finished once SPEC is in it, so that goes last."""
    ready = out / WORK / "ready"
    for left in (ready, out / REPORT):
        shutil.rmtree(left, ignore_errors=True)
    with new_directory(ready) as staging:
        model.save(staging)
        report(staging / REPORT)
    for path in sorted(ready.iterdir(), key=lambda path: path.name == SPEC):
        path.replace(out / path.name)
