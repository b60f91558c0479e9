"""Learn from approved corrections, and release the result only if it is no worse."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..data.errors import UserError
from ..data.files import remove_directory
from ..data.keyed import key
from ..tasks.examples import TaskFile
from ..tasks.predictor import Predictor
from ..tasks.scores import score
from ..tasks.settings import FinetuneSettings
from ..tasks.spec import Spec
from ..tasks.task_model import open_task_model
from .corrections import fitting
from .store import Release, Store

EARLIER_FOR_EACH, FEWEST_EARLIER = 4, 2_000


class Update(NamedTuple):
    store: Store
    release: Release
    current: Predictor
    earlier: TaskFile
    held_out: TaskFile
    settings: FinetuneSettings
    folder: Path


def usual_overrides(spec: Spec) -> list[str]:
    """LoRA on a full model. A light one trains its own weights on, and so keeps its backbone."""
    method = spec.method.model_dump() if spec.method.light else {"name": "lora"}
    window = [f"window.length={max(16, spec.window)}", f"window.overlap={spec.overlap}"]
    # The held-out set decides on the release, so it must not also choose the epoch.
    return [*(f"method.{name}={value}" for name, value in method.items()), *window, "train.keep=last"]


def learn(update: Update, finetune: Callable[[TaskFile, Path], object], say: Callable[[str], None]) -> Release:
    release, spec, held_out = update.release, update.current.model.spec, update.held_out.examples
    approved = update.store.approved(release.task)
    usable = list(fitting(approved, spec))
    if unfit := len(approved) - len(usable):
        say(f"{unfit:,} approved rows have answers that this model cannot give, and are left out.")
    # The newest word on a text counts, and what is held out stays so.
    latest = {(row.text, row.pair): example for row, example in usable}
    held = {(example.text, example.pair) for example in held_out}
    corrections = [example for texts, example in latest.items() if texts not in held]
    if not corrections:
        raise UserError(f"The task {release.task} has no approved rows to learn from. See `bertforge review`.")
    earlier = [one for one in update.earlier.examples if (one.text, one.pair) not in latest]
    earlier = [one for one in earlier if (one.text, one.pair) not in held]
    if not earlier:
        raise UserError("All rows of --train are in --dev too, or are corrected. Name the earlier training data.")
    count = min(len(earlier), max(FEWEST_EARLIER, EARLIER_FOR_EACH * len(corrections)))
    mixed = corrections + random.Random(update.settings.run.seed).sample(earlier, count)
    say(f"Learning from {len(corrections):,} different approved texts and {count:,} earlier ones.")

    name = key(release.version, ascii(mixed), ascii(held_out), update.settings.model_dump_json())
    out = update.folder / f"{release.task}-{name:016x}"  # so the same command resumes
    finetune(TaskFile(spec.kind, mixed, []), out)
    new = Predictor(open_task_model(str(out), update.current.model.stock.device, release.backbone))
    (metric, before), (_, after) = (
        score(spec.kind, held_out, one.predict(held_out)).main for one in (update.current, new)
    )
    verdict = f"Held-out {metric} goes from {before:.4f} to {after:.4f}."
    if after < before:
        if not any(Path(old.model) == out.resolve() for old in update.store.history()[release.task]):
            remove_directory(out)
        raise UserError(f"{verdict} The update is refused, and {release.version} stays. Check the approved rows.")
    promoted = Release(release.task, str(out.resolve()), release.backbone, new.model.version())
    update.store.release(promoted, instead_of=release)
    say(verdict)
    return promoted
