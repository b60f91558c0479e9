"""Learn from approved corrections, and release the result if it passes the gate."""

import random
from collections import Counter
from pathlib import Path

from ...common.console import warn
from ...common.devices import best_device
from ...common.errors import UserError
from ...common.files import remove_directory
from ...common.hashing import key
from ...common.settings import Overrides, load_sections, parse_overrides
from ...tasks.apply import read_for_model
from ...tasks.examples import Example
from ...tasks.finetune.classes import ENOUGH_ROWS
from ...tasks.finetune.job import Job, finetune
from ...tasks.models.opening import open_task_model
from ...tasks.models.spec import Spec
from ...tasks.predictor import Predictor
from ...tasks.scores import unknown_labels
from ...tasks.settings import FinetuneSettings
from ..store import Release, Store
from .corrections import usable_examples, with_discovered_classes
from .gate import judge

REPLAY_PER_CORRECTION, MIN_REPLAY = 4, 2_000  # earlier examples are mixed in against forgetting
MAX_REPEATS = 10  # of each correction, as a few would otherwise drown in the earlier examples


def _default_overrides(spec: Spec) -> dict[str, object]:
    """A full model gets a LoRA update. A PEFT model continues to train its own weights, and so keeps its backbone."""
    method = spec.method.model_dump() if spec.method.is_peft else {"name": "lora"}
    window = {"window.length": max(16, spec.window), "window.overlap": spec.overlap}
    # The held-out set decides on the release, so it must not also choose the epoch.
    fixed: dict[str, object] = {"train.keep": "last", "data.max_lost": 1}  # the served model's tokenizer is a given
    fixed |= {"train.out_of_scope_share": spec.scope.share if spec.scope else 0}
    return {f"method.{name}": value for name, value in method.items()} | window | fixed


def _mixed(corrections: list[Example], earlier: list[Example], spec: Spec) -> list[Example]:
    """A new class is repeated to the size of an old one in all of `earlier`, as those have that head start."""
    count = min(len(earlier), max(MIN_REPLAY, REPLAY_PER_CORRECTION * len(corrections)))
    repeats = max(1, count // (REPLAY_PER_CORRECTION * len(corrections)))
    unknown = unknown_labels(corrections, spec)
    new = Counter[object](one.label for one in corrections if one.label in unknown)
    usual = min(ENOUGH_ROWS, len(earlier) // len({one.label for one in earlier}))
    times = {label: max(repeats, round(usual / size)) for label, size in new.items()}
    warn(f"Learning from {len(corrections):,} different approved texts and {count:,} earlier ones.")
    repeated = [one for one in corrections for _ in range(min(MAX_REPEATS, times.get(one.label, repeats)))]
    return repeated + earlier[:count]


def update(store: Store, release: Release, train: str, dev: str, overrides: Overrides, folder: Path) -> Release:
    """Fine-tune on the corrections and a sample of the file `train`. `dev` helps to decide on the release."""
    current = Predictor(open_task_model(release.model, best_device(), release.backbone))
    if current.model.version() != release.version:
        raise UserError(f"{release.model} has changed since it was served. Serve it again first.")
    spec = current.model.spec
    settings = load_sections(FinetuneSettings, _default_overrides(spec) | parse_overrides(overrides), "update")
    train_file = read_for_model(current, train, settings.data, True, "train")
    dev_file = read_for_model(current, dev, settings.data, True, "validation")
    if "entities" in current.model.kind.further_answers and not all(
        any(one.tags for one in file.examples) for file in (train_file, dev_file)
    ):
        raise UserError("--train and --dev must both give slots, or the model could lose them unnoticed.")
    held_out, approved = dev_file.examples, store.approved(release.task)
    usable = list(usable_examples(approved, with_discovered_classes(spec, approved)))
    if unusable := len(approved) - len(usable):
        warn(f"{unusable:,} approved rows have answers that this model cannot give, and are left out.")
    # The newest correction of a text wins, and held-out texts are never trained on.
    latest = {(row.text, row.pair): example for row, example in usable}
    held_out_texts = {(example.text, example.pair) for example in held_out}
    corrections = [example for texts, example in latest.items() if texts not in held_out_texts]
    if not corrections:
        raise UserError(f"The task {release.task} has no approved rows to learn from. See `bertforge review`.")
    earlier = [one for one in train_file.examples if (one.text, one.pair) not in latest]
    earlier = [one for one in earlier if (one.text, one.pair) not in held_out_texts]
    if not earlier:
        raise UserError("All rows of --train are in --dev too, or are corrected. Name the earlier training data.")
    earlier = random.Random(settings.run.seed).sample(earlier, len(earlier))
    mixed = _mixed(corrections, earlier, spec)

    name = key(release.version, ascii(mixed), ascii(held_out), settings.model_dump_json(exclude={"card"}))
    out = folder / f"{release.task}-{name:016x}"  # so the same command resumes
    training = train_file._replace(examples=mixed, classes=())
    finetune(Job(release.model, training, dev_file, out, settings, release.backbone, scope=corrections + earlier))
    new = Predictor(open_task_model(str(out), best_device(), release.backbone))
    passes, verdict = judge(store, release.task, current, new, corrections, held_out)
    if not passes:
        if not any(Path(old.model) == out.resolve() for old in store.history()[release.task]):
            remove_directory(out)
        advice = "Check the approved rows, or try a higher train.epochs."
        raise UserError(f"{verdict} The update is refused, and {release.version} stays. {advice}")
    promoted = Release(release.task, str(out.resolve()), release.backbone, new.model.version())
    store.release(promoted, instead_of=release)
    warn(verdict)
    return promoted
