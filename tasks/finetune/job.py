"""Run one fine-tuning job, from examples to a calibrated model and its report."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from transformers import set_seed

from ...common.card import hub_id, update_card
from ...common.console import warn
from ...common.devices import best_device, keep_freed_memory, native_precisions
from ...common.errors import UserError
from ...common.files import checksum, new_directory, remove_directory, replace_text
from ...common.gpus import choose_precision
from ...common.hashing import key
from ...common.lock import DirectoryLock
from ...common.settings import compare, flatten, list_changes
from ...data.tokenizer.lost_text import LostText
from ..calibration import calibrate
from ..examples import Example, TaskFile
from ..kinds import get_kind
from ..kinds.kind import Scale, Scored
from ..models.model_card import write_model_card
from ..models.spec import PLAN, SPEC, Spec, weights_identity
from ..models.task_model import TaskModel, find_spec, new_task_model, open_task_model
from ..predictor import Predictor
from ..report import REPORT, SCORES, write_report
from ..scores import score, unknown_labels
from ..settings import FinetuneSettings
from .augment import Perturber
from .trainer import Feature, Training, train

WORK, TENSORBOARD = "work", "tensorboard"
_MAY_CHANGE_ON_RESUME = ("train.precision",)


class Job(NamedTuple):
    model: str  # what from_pretrained takes
    train: TaskFile
    dev: TaskFile | None
    out: Path
    settings: FinetuneSettings
    backbone: str | None = None  # where the backbone of a PEFT model has moved to
    identity: str | None = None  # identifies the starting weights, which a resume must match; default: from `model`


def finetune(job: Job) -> dict[str, Any]:
    """Fine-tune and return the dev scores. Repeating a job resumes it. Once finished, only its card can change."""
    device, precision = best_device(), job.settings.train.precision
    if device.type == "cpu":
        keep_freed_memory()
    if precision == "auto" or device.type == "cuda":
        precision = choose_precision(precision, [native_precisions(device)])
    elif precision == "fp16":
        raise UserError("train.precision=fp16 needs a GPU for fine-tuning. Use bf16 or fp32.")
    section = job.settings.train.model_copy(update={"precision": precision})
    job = job._replace(settings=job.settings.model_copy(update={"train": section}))
    with _locked(job.out) as lock:
        plan = _plan(job)
        _require_same_plan(job.out, plan)
        if not (job.out / SPEC).exists():
            _train_and_publish(job, plan, lock)
        update_card(job.out, job.settings.card)
        with suppress(FileNotFoundError):
            remove_directory(job.out / WORK)
    return dict(json.loads((job.out / REPORT / SCORES).read_bytes()))


@contextmanager
def _locked(out: Path) -> Iterator[DirectoryLock]:
    require_new_or_resumable(out)
    try:
        with closing(DirectoryLock(out, "name another --out")) as lock:
            lock.acquire()
            yield lock
    finally:
        with suppress(OSError):  # remove the lock, and also the folder if the job failed before it wrote anything
            for released in out.glob(".lock/*.released"):
                released.unlink()
            (out / ".lock").rmdir()
            out.rmdir()


def require_new_or_resumable(out: Path) -> None:
    if out.is_file() or (not (out / PLAN).exists() and any(not path.name.startswith(".") for path in out.glob("*"))):
        raise UserError(f"{out} already exists. Name a new folder, or remove this one first.")


def _train_and_publish(job: Job, plan: dict[str, Any], lock: DirectoryLock) -> None:
    settings, out, augment = job.settings, job.out, job.settings.augment
    examples, dev = _split(job)
    set_seed(settings.run.seed)
    model, examples = _initial_model(job, examples)
    predictor, dev = Predictor(model), model.kind.match_labels(dev, model.spec)
    _check_lost_text(predictor.windows.lost_text(examples), settings.data.max_lost)
    if unseen := unknown_labels(dev, model.spec):
        warn(f"{len(unseen)} labels of the dev set are never trained on, such as {min(unseen)}.")
    if augment.share:
        examples += Perturber(augment, settings.run.seed + 1).copies(examples, augment.share)
    perturbed = [] if augment.share is None else list(map(Perturber(augment, seed=0).perturbed, dev))
    features = _features(predictor, examples)

    def scored(examples: list[Example]) -> Scored:
        return score(model.spec.kind, examples, predictor.predict(examples))

    trained = sum(weight.numel() for weight in model.trainable.values())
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
    model.spec, predictions = calibrate(model.spec, dev, list(predictor.outputs(dev)))
    if perturbed:
        name, value = scored(perturbed).main
        facts[f"perturbed_{name}"] = value
    final = score(model.spec.kind, dev, predictions)
    lock.require_held()
    _publish(job, model, lambda folder: write_report(folder, model.kind, dev, predictions, final, **facts))


def _check_lost_text(lost: LostText, max_lost: float) -> None:
    way_out = "Start from a model for this language, such as a multilingual one. data.max_lost=1 accepts the loss."
    lost.require_at_most(max_lost, way_out)
    if lost.lost:
        warn(f"In the training rows, the tokenizer loses {lost.describe()}.")


def _plan(job: Job) -> dict[str, Any]:
    def digest(file: TaskFile | None) -> str | None:
        content = hashlib.sha256()
        for one in file.examples if file else ():
            content.update(ascii((one.text, one.pair, one.label, one.tags, one.answers)).encode())
        return content.hexdigest()[:16] if file else None

    flat = {name: value for name, value in flatten(job.settings).items() if not name.startswith(("data.", "card."))}
    if synonyms := job.settings.augment.synonyms:
        flat["augment.synonyms"] = checksum(synonyms.expanduser())[:16]
    identity = job.identity or weights_identity(job.model)
    return {"model": identity, "train rows": digest(job.train), "dev rows": digest(job.dev), **flat}


def _require_same_plan(out: Path, plan: dict[str, Any]) -> None:
    before = json.loads((out / PLAN).read_bytes()) if (out / PLAN).exists() else plan
    if changes := compare(before, plan, _MAY_CHANGE_ON_RESUME):
        advice = "Undo the changes to resume it, or name a new --out."
        raise UserError(f"{out} holds a different fine-tuning job:\n{list_changes(changes)}{advice}")


def _split(job: Job) -> tuple[list[Example], list[Example]]:
    """Return the training and dev examples. Equal texts, and questions on one context, are never split up."""
    examples = job.train.examples
    if job.dev:
        if job.dev.pairs != job.train.pairs:
            raise UserError("One of the training and dev files has pairs of texts, and the other has single texts.")
        return list(examples), job.dev.examples

    def group(example: Example) -> int:
        return key("dev", *get_kind(str(job.train.kind)).split_key(example))

    groups = sorted({*map(group, examples)})
    if len(groups) < 2:
        raise UserError("There are too few different rows to set some aside for scoring. Give a file as --dev.")
    fraction = job.settings.train.dev_share
    in_dev = {*groups[: min(max(1, round(fraction * len(groups))), len(groups) - 1)]}
    warn(f"With no --dev, train.dev_share={fraction:g} of the rows is set aside for scoring.")
    return [one for one in examples if group(one) not in in_dev], [one for one in examples if group(one) in in_dev]


def _initial_model(job: Job, examples: list[Example]) -> tuple[TaskModel, list[Example]]:
    """If the starting model already has the task's labels, keep their order, so that its trained head stays valid."""
    settings, kind, old = job.settings, job.train.kind, find_spec(job.model)
    assert kind is not None
    labels = get_kind(kind).labels(job.train)
    old_labels = {*map(str.casefold, old.labels if old else ())}
    same_task = old is not None and old.kind == kind and {*map(str.casefold, labels)} <= old_labels
    spec = Spec(
        kind=kind,
        pairs=job.train.pairs,
        labels=old.labels if old and same_task else labels,
        numbered=old.numbered if old and same_task else bool(job.train.classes),
        window=settings.window.length or 0,
        overlap=settings.window.overlap,
        whole_markers=old.whole_markers if old else True,
        method=settings.method,
    )
    if len(spec.labels) == 1:
        raise UserError(f"Every row has the label {labels[0]}, so there is nothing to learn. Check data.label.")
    examples = get_kind(kind).match_labels(examples, spec)
    if not (old and old.backbone):
        model = new_task_model(job.model, spec, best_device())
    elif not same_task or old.method != settings.method:
        raise UserError(
            f"{job.model} holds weights of method.name={old.method.name}, and can be trained further only with the "
            f"same method and labels. Start from its backbone, {old.backbone.name}."
        )
    else:
        kept = {"backbone": old.backbone, "window": spec.window or old.window}
        model = open_task_model(job.model, best_device(), job.backbone, spec=spec.model_copy(update=kept))
    model.rescale(model.kind.target_scale(examples), keep_outputs=same_task)
    return model, examples


def _features(predictor: Predictor, examples: list[Example]) -> list[Feature]:
    """Cut the examples into windows with their targets, and fill in the Spec's fields that depend on them."""
    model, features, targets = predictor.model, list[Feature](), []
    label_ids = {label: index for index, label in enumerate(model.spec.labels)}
    for example in examples:
        encoded = predictor.windows.encode(example)
        targets.append(model.kind.targets(example, encoded, label_ids))
        features += map(Feature, encoded.windows, targets[-1])
    model.spec = model.spec.model_copy(update=model.kind.fit_spec(model.spec, examples, targets))
    return features


def _publish(job: Job, model: TaskModel, report: Callable[[Path], object]) -> None:
    """Move the model, its report and its card into place. The spec file goes last: it marks the folder as finished."""
    out, ready = job.out, job.out / WORK / "ready"
    source = model.spec.backbone.name if model.spec.backbone else job.model
    for leftover in (ready, out / REPORT):
        shutil.rmtree(leftover, ignore_errors=True)
    with new_directory(ready) as staging:
        model.save(staging)
        report(staging / REPORT)
        scores = json.loads((staging / REPORT / SCORES).read_bytes())
        write_model_card(staging, model, scores, {"base_model": hub_id(source), **job.settings.card.metadata()})
    for path in sorted(ready.iterdir(), key=lambda path: path.name == SPEC):
        path.replace(out / path.name)
