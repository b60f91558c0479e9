"""One fine-tuning, from examples to a calibrated model and its report."""

import hashlib
import json
import shutil
import statistics
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import set_seed

from ..data.errors import UserError
from ..data.files import checksum, new_directory, remove_directory, replace_text
from ..data.keyed import key
from .augment import Perturber
from .calibration import calibrated
from .examples import Example, TaskFile, inside
from .predictor import Predictor
from .report import SCORES, write_report
from .scores import Scored, in_the_models_labels, score, unknown_labels
from .settings import FinetuneSettings
from .spec import LONGEST_ANSWER, PLAN, SPEC, Spec
from .targets import Lesson, answer_tokens, lessons_of
from .task_model import TaskModel, Units, find_spec, new_task_model, open_task_model
from .training import Course, train

MOST_LABELS = 10_000
REPORT, WORK, TENSORBOARD = "report", "work", "tensorboard"
_FREE_ON_RESUME = "train.precision"


class Job(NamedTuple):
    model: str  # what from_pretrained takes
    identity: str  # what a resume must name again
    train: TaskFile
    dev: TaskFile | None
    out: Path
    settings: FinetuneSettings
    device: torch.device
    say: Callable[[str], None]
    backbone: str | None = None  # of a light model that trains on, if it has moved


def require_ours(out: Path) -> None:
    if out.is_file() or (not (out / PLAN).exists() and any(not path.name.startswith(".") for path in out.glob("*"))):
        raise UserError(f"{out} already exists. Name a new folder, or remove this one first.")


def finetune(job: Job) -> dict[str, Any]:
    """Returns the scores on the dev set. The same job resumes, and a finished one is left as it is."""
    plan = _plan(job)
    _require_the_same(job.out, plan)
    if not (job.out / SPEC).exists():
        _train_and_publish(job, plan)
    with suppress(FileNotFoundError):
        remove_directory(job.out / WORK)
    return dict(json.loads((job.out / REPORT / SCORES).read_bytes()))


def _train_and_publish(job: Job, plan: dict[str, Any]) -> None:
    settings, out, augment = job.settings, job.out, job.settings.augment
    examples, dev = _split(job)
    set_seed(settings.run.seed)
    model, examples = _starting_point(job, examples)
    predictor, dev = Predictor(model), in_the_models_labels(dev, model.spec)
    if unseen := unknown_labels(dev, model.spec):
        job.say(f"{len(unseen)} labels of the dev set are never trained on, such as {min(unseen)}.")
    if augment.share:
        examples += Perturber(augment, settings.run.seed + 1).copies(examples, augment.share)
    perturbed = [] if augment.share is None else list(map(Perturber(augment, seed=0).perturbed, dev))
    lessons = _lessons(predictor, examples, job.say)

    def scored(examples: list[Example]) -> Scored:
        return score(model.spec.kind, examples, predictor.predict(examples))

    trained = sum(weight.numel() for weight in model.own.values())
    job.say(
        f"Training {trained:,} parameters ({settings.method.name}, {settings.train.precision}) on "
        f"{len(examples):,} rows in {len(lessons):,} windows, and scoring on {len(dev):,}.\n"
        f"Watch: tensorboard --logdir {out / TENSORBOARD}"
    )
    out.mkdir(parents=True, exist_ok=True)
    replace_text(out / PLAN, json.dumps(plan, indent=1))
    course = Course(settings, lessons, lambda: scored(dev), out / WORK, out / TENSORBOARD, job.say)
    facts: dict[str, Any] = {"epoch": train(model, predictor.windows, course), "trained_parameters": trained}
    if model.spec.kind == "regression":
        model.learn_in(Units(), keep_outputs=True)  # so that a stock pipeline gives the values too
    model.spec, predictions = calibrated(model.spec, dev, list(predictor.outputs(dev)))
    if perturbed:
        name, value = scored(perturbed).main
        facts[f"perturbed_{name}"] = value
    _publish(model, out, lambda folder: write_report(folder, model.spec.kind, dev, predictions, facts))


def _plan(job: Job) -> dict[str, Any]:
    def digest(file: TaskFile | None) -> str | None:
        content = hashlib.sha256()
        for one in file.examples if file else ():
            content.update(ascii((one.text, one.pair, one.label, one.tags, one.answers)).encode())
        return content.hexdigest()[:16] if file else None

    sections = job.settings.model_dump(mode="json", exclude={"data"})
    flat = {f"{section}.{name}": value for section, names in sections.items() for name, value in names.items()}
    if synonyms := job.settings.augment.synonyms:
        flat["augment.synonyms"] = checksum(synonyms.expanduser())[:16]
    return {"model": job.identity, "train rows": digest(job.train), "dev rows": digest(job.dev), **flat}


def _require_the_same(out: Path, plan: dict[str, Any]) -> None:
    require_ours(out)
    before = json.loads((out / PLAN).read_bytes()) if (out / PLAN).exists() else plan
    if changed := [name for name in plan if before.get(name) != plan[name] and name != _FREE_ON_RESUME]:
        raise UserError(
            f"{out} holds another fine-tuning:\n"
            + "".join(f"  {name}: {before.get(name)} -> {plan[name]}\n" for name in changed)
            + "Undo the changes to resume it, or name a new --out."
        )


def _split(job: Job) -> tuple[list[Example], list[Example]]:
    """Rows with the same text, or questions on the same context, stay on one side."""
    examples = job.train.examples
    if job.dev:
        if job.dev.pairs != job.train.pairs:
            raise UserError("One of the training and dev files has pairs of texts, and the other single ones.")
        return list(examples), job.dev.examples

    def group(example: Example) -> int:
        return key("dev", "" if job.train.kind == "qa" else example.text, example.pair or "")

    groups = sorted({*map(group, examples)})
    if len(groups) < 2:
        raise UserError("There are too few different rows to set some aside for scoring. Give a file as --dev.")
    held = {*groups[: min(max(1, round(job.settings.train.dev_share * len(groups))), len(groups) - 1)]}
    job.say(f"With no --dev, train.dev_share={job.settings.train.dev_share:g} of the rows is set aside for scoring.")
    return [one for one in examples if group(one) not in held], [one for one in examples if group(one) in held]


def _starting_point(job: Job, examples: list[Example]) -> tuple[TaskModel, list[Example]]:
    """A model that already has the task's labels keeps their order, and so what its head has learnt."""
    settings, kind, known = job.settings, job.train.kind, find_spec(job.model)
    assert kind is not None
    labels = _labels(job.train)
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
        may_abstain=any(example.answers == () for example in examples),
        method=settings.method,
    )
    if len(spec.labels) == 1:
        raise UserError(f"Every row has the label {labels[0]}, so there is nothing to learn. Check data.label.")
    examples = in_the_models_labels(examples, spec)
    if not (known and known.backbone):
        model = new_task_model(job.model, spec, job.device)
    elif not fits or known.method != settings.method:
        raise UserError(
            f"{job.model} holds weights of method.name={known.method.name}, and trains on only with its own method "
            f"and labels. Start from its backbone, {known.backbone.name}."
        )
    else:
        kept = {"backbone": known.backbone, "window": spec.window or known.window}
        model = open_task_model(job.model, job.device, job.backbone, spec=spec.model_copy(update=kept))
    if kind == "regression":
        values = [float(example.label or 0) for example in examples]
        model.learn_in(Units(statistics.fmean(values), statistics.pstdev(values) or 1.0), keep_outputs=fits)
    return model, examples


def _labels(file: TaskFile) -> list[str]:
    if file.kind == "tagging":
        tags = {tag for example in file.examples for tag in example.tags or ()}
        return sorted(tags | {*map(inside, tags)})
    if file.classes and file.kind == "classification":
        return list(file.classes)
    labels = {str(example.label) for example in file.examples if file.kind == "classification"}
    if len(labels) > MOST_LABELS or (len(labels) > 20 and len(labels) > 0.9 * len(file.examples)):
        raise UserError(
            f"{len(file.examples):,} rows have {len(labels):,} different labels, which is too many. "
            "Name another column with data.label=NAME, or set data.task=regression."
        )
    return sorted(labels, key=lambda label: (int(label), "") if label.isdecimal() else (-1, label))


def _lessons(predictor: Predictor, examples: list[Example], say: Callable[[str], None]) -> list[Lesson]:
    model, windows = predictor.model, predictor.windows
    numbers = {label: number for number, label in enumerate(model.spec.labels)}
    lessons, longest, split = [], LONGEST_ANSWER, 0
    for example in examples:
        encoded = windows.encode(example)
        own = list(lessons_of(example, encoded, model.spec, numbers))
        lessons += own
        if example.answers:
            longest = max(longest, len(answer_tokens(example, encoded)))
            split += all(lesson.target == (0, 0) for lesson in own)
    if split:
        say(f"{split:,} answers fit in no one window, and are not learnt. Raise window.length or window.overlap.")
    counts = Counter(lesson.target for lesson in lessons if model.spec.kind == "classification")
    shares = [(counts[number] + 1) / (len(lessons) + len(numbers)) for number in numbers.values() if counts]
    model.spec = model.spec.model_copy(update={"longest_answer": longest, "shares": shares})
    return lessons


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
