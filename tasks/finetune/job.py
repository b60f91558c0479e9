"""Run one fine-tuning job, from examples to a calibrated model and its report."""

import hashlib
import json
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import set_seed

from ...common.card import hub_id, update_card
from ...common.console import warn
from ...common.devices import best_device, keep_freed_memory, native_precisions
from ...common.errors import UserError
from ...common.files import checksum, new_directory, remove_directory, replace_text
from ...common.gpus import choose_precision
from ...common.lock import DirectoryLock
from ...common.settings import compare, flatten, list_changes
from ...data.tokenizer.lost_text import LostText
from ..augment.copies import generated
from ..augment.perturb import Perturber
from ..calibration import calibrate, remember_scope
from ..examples import Example, TaskFile
from ..kinds import get_kind
from ..kinds.kind import Kind, Scale
from ..models.model_card import write_model_card
from ..models.spec import FORMAT_VERSION, PLAN, SPEC, weights_identity
from ..models.task_model import TaskModel
from ..predictor import Predictor
from ..report import REPORT, SCORES, write_report
from ..scope import is_out_of_scope, require_out_of_scope_rows, scope_rates, split_by_scope
from ..scores import score, unknown_labels
from ..settings import THRESHOLD, FinetuneSettings
from ..windows import Windows
from .classes import few_of_each_class, never_predicted, split_off_dev, with_rare_classes_repeated
from .new_labels import fit_new_rows
from .start import starting_model
from .trainer import Feature, Training, train

WORK, TENSORBOARD = "work", "tensorboard"
_MAY_CHANGE_ON_RESUME = ("train.precision", "train.out_of_scope_share", "format")


class Job(NamedTuple):
    model: str  # what from_pretrained takes
    train: TaskFile
    dev: TaskFile | None
    out: Path
    settings: FinetuneSettings
    backbone: str | None = None  # where the backbone of a PEFT model has moved to
    identity: str | None = None  # identifies the starting weights, which a resume must match; default: from `model`
    scope: list[Example] | None = None  # the texts in scope, most important first, if `train` has only some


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
    settings, out = job.settings, job.out
    examples, dev = _split(job)
    set_seed(settings.run.seed)
    model, new_labels = starting_model(job.model, job.backbone, job.train, settings, best_device())
    kind, predictor = model.kind, Predictor(model)
    original, dev = kind.match_labels(examples, model.spec), kind.match_labels(dev, model.spec)
    if label := settings.data.out_of_scope:
        model.spec = model.spec.model_copy(update={"out_of_scope": require_out_of_scope_rows(original, label, kind)})
    if all(is_out_of_scope(example, model.spec.out_of_scope) for example in dev):
        raise UserError("Every dev row is out of scope, so nothing could be calibrated. Name another --dev.")
    model.rescale(kind.target_scale(original), keep_outputs=new_labels is not None)
    _check_lost_text(predictor.windows.lost_text(original), settings.data.max_lost)
    if unseen := unknown_labels(dev, model.spec):
        warn(f"{len(unseen)} labels of the dev set are never trained on, such as {min(unseen)}.")
    examples = _as_trained(original, dev, kind, settings)
    features = _features(model, predictor.windows, examples)
    if new_labels:
        few = _features(model, predictor.windows, few_of_each_class(examples, kind), fit_spec=False)
        fit_new_rows(predictor, few, list(map(model.spec.labels.index, new_labels)))
    elif new_labels is None and kind.initial_bias:
        model.output_layers()[-1].bias.data.copy_(torch.tensor(kind.initial_bias(model.spec)))

    windows = sum(len(feature.windows) for feature in features)
    facts: dict[str, Any] = dict(Counter(f"generated_{one.generated}" for one in examples if one.generated))
    if kind.embeds:  # it needs no new head, so it can be scored at once, and may be hard to beat
        name, value = predictor.score(dev).main
        facts[f"starting_{name}"] = value
    trained = sum(weight.numel() for weight in model.trainable.values())
    warn(
        f"Training {trained:,} parameters ({settings.method.name}, {settings.train.precision}) on "
        f"{len(examples):,} rows in {windows:,} windows, and scoring on {len(dev):,}.\n"
        f"Watch: tensorboard --logdir {out / TENSORBOARD}"
    )
    out.mkdir(parents=True, exist_ok=True)
    replace_text(out / PLAN, json.dumps(plan, indent=1))
    training = Training(settings, features, lambda: predictor.score(dev), out / WORK, out / TENSORBOARD, lock)
    facts |= {"epoch": train(model, predictor.windows, training), "trained_parameters": trained}
    model.rescale(Scale(), keep_outputs=True)  # so that a transformers pipeline gives the same values
    report = _calibrate_and_score(job, predictor, original, dev, facts)
    lock.require_held()
    _publish(job, model, report)


def _calibrate_and_score(
    job: Job, predictor: Predictor, training: list[Example], dev: list[Example], facts: dict[str, Any]
) -> Callable[[Path], None]:
    """Return a function that writes the report."""
    model, kind, settings = predictor.model, predictor.model.kind, job.settings
    if (share := settings.train.out_of_scope_share) and kind.class_prefix is not None and not model.spec.pairs:
        shuffled = random.Random(0).sample(training, len(training))
        remember_scope(predictor, kind.match_labels(job.scope, model.spec) if job.scope else shuffled)
    model.spec, predictions = calibrate(predictor, dev, share)
    if settings.augment.share is not None:
        name, value = predictor.score(list(map(Perturber(settings.augment, seed=0).perturbed, dev))).main
        facts = facts | {f"perturbed_{name}": value}
    dev, predictions, outside = split_by_scope(dev, predictions, model.spec.out_of_scope)
    facts = facts | (scope_rates(predictions, outside, THRESHOLD) if outside else {})
    final = score(model.spec.kind, dev, predictions)
    if unlearnt := never_predicted(final, training, kind, predictor.score):
        facts = facts | {"never_predicted": unlearnt}
    return lambda folder: write_report(folder, kind, dev, predictions, final, outside, **facts)


def _as_trained(examples: list[Example], dev: list[Example], kind: Kind, settings: FinetuneSettings) -> list[Example]:
    if not kind.embeds:
        examples = with_rare_classes_repeated(examples, kind)
    return kind.for_training(examples + generated(examples, dev, settings), settings.run.seed)


def _check_lost_text(lost: LostText, max_lost: float) -> None:
    way_out = "Start from a model for this language, such as a multilingual one. data.max_lost=1 accepts the loss."
    lost.require_at_most(max_lost, way_out)
    if lost.lost:
        warn(f"In the training rows, the tokenizer loses {lost.describe()}.")


def _plan(job: Job) -> dict[str, Any]:
    def digest(file: TaskFile | None) -> str | None:
        content = hashlib.sha256()
        for one in file.examples if file else ():
            rarer = (part for part in (one.labels, one.negative, one.turn) if part is not None)
            content.update(ascii((one.text, one.pair, one.label, one.tags, one.answers, *rarer)).encode())
        return content.hexdigest()[:16] if file else None

    flat = {name: value for name, value in flatten(job.settings).items() if not name.startswith(("data.", "card."))}
    augment, data = job.settings.augment, job.settings.data
    flat["data.out_of_scope"] = data.out_of_scope
    files = {
        "augment.synonyms": augment.synonyms,
        "augment.paraphrases": augment.paraphrases,
        "data.schema": data.schema_,
    }
    flat |= {name: path and checksum(path.expanduser())[:16] for name, path in files.items()}
    identity = job.identity or weights_identity(job.model)
    rows = {"train rows": digest(job.train), "dev rows": digest(job.dev)}
    return {"format": FORMAT_VERSION, "task": job.train.kind, "model": identity, **rows, **flat}


def _require_same_plan(out: Path, plan: dict[str, Any]) -> None:
    before = json.loads((out / PLAN).read_bytes()) if (out / PLAN).exists() else plan
    if changes := compare(plan | before, plan, _MAY_CHANGE_ON_RESUME):
        advice = "Undo the changes to resume it, or name a new --out."
        raise UserError(f"{out} holds a different fine-tuning job:\n{list_changes(changes)}{advice}")
    if "format" not in before and (out / WORK).exists() and not (out / SPEC).exists():
        warn("Version 0.1.0 began this fine-tuning with other batches, so it starts again from its first step.")
        remove_directory(out / WORK)


def _split(job: Job) -> tuple[list[Example], list[Example]]:
    kind = get_kind(str(job.train.kind))
    if not job.dev:
        return split_off_dev(job.train.examples, kind, job.settings.train.dev_share)
    if job.dev.pairs != job.train.pairs and not kind.embeds:
        raise UserError("One of the training and dev files has pairs of texts, and the other has single texts.")
    return job.train.examples, job.dev.examples


def _features(model: TaskModel, windows: Windows, examples: list[Example], fit_spec: bool = True) -> list[Feature]:
    """Cut the examples into windows with their targets, and fill in the Spec's fields that depend on them."""
    features, targets = list[Feature](), []
    label_ids = {label: index for index, label in enumerate(model.spec.labels)}
    for example in examples:
        encoded = windows.encode(example)
        targets.append(model.kind.targets(example, encoded, label_ids))
        if model.kind.embeds:  # the loss compares the texts of an example, so they must be in one batch
            features.append(Feature(encoded.windows, targets[-1]))
        else:
            features += (Feature([window], [one]) for window, one in zip(encoded.windows, targets[-1], strict=True))
    if fit_spec:
        model.spec = model.spec.model_copy(update=model.kind.fit_spec(model.spec, examples, targets))
    return features


def _publish(job: Job, model: TaskModel, report: Callable[[Path], object]) -> None:
    """Move the model, its report and its card into place. The spec file goes last: it marks the folder as finished."""
    out, ready = job.out, job.out / WORK / "ready"
    source = model.spec.backbone.name if model.spec.backbone else job.model
    shutil.rmtree(ready, ignore_errors=True)
    with new_directory(ready) as staging:
        model.save(staging)
        report(staging / REPORT)
        scores = json.loads((staging / REPORT / SCORES).read_bytes())
        write_model_card(staging, model, scores, {"base_model": hub_id(source), **job.settings.card.metadata()})
    for path in sorted(ready.iterdir(), key=lambda path: path.name == SPEC):
        shutil.rmtree(out / path.name, ignore_errors=True)  # a folder that an interrupted attempt has moved
        path.replace(out / path.name)
