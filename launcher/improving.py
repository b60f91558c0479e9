"""`bertforge review`, `approve`, `report` and `update`, which work on a server's state whether it runs or not."""

import json
import shlex
import time
from pathlib import Path

from ..data.errors import UserError
from ..serve.daily import write_daily_report
from ..serve.review import export_for_review, import_review
from ..serve.store import Release, Store
from ..serve.update import Update, learn, usual_overrides
from ..tasks.examples import TaskFile
from ..tasks.predictor import Predictor
from ..tasks.settings import FinetuneSettings
from ..tasks.spec import Spec
from ..tasks.task_model import find_spec, open_task_model
from .applying import read_for
from .models import best_device
from .notices import warn
from .recipe import load_sections
from .tuning import finetune_examples


class Task:
    def __init__(self, state: Path, name: str | None) -> None:
        self._store = Store(state)
        history = self._store.history()
        if (name is None and len(history) != 1) or (name is not None and name not in history):
            raise UserError(f"{state} has the tasks {list(history)}. Name one with --task.")
        self._name = name or next(iter(history))
        self._release: Release = history[self._name][-1]

    def review(self, count: int, out: Path) -> None:
        written = export_for_review(self._store, self._name, self._spec(), count, out)
        print(f"Wrote {written:,} rows to {out}. Mend wrong answers, and write yes under approved.")
        print("Write no only to discard a row: it then counts in no report and no update. Then run:")
        where = ["--state", str(self._store.path.parent), "--task", self._name]
        print(f"  {shlex.join(['bertforge', 'approve', str(out), *where])}")

    def approve(self, sheet: Path, encoding: str) -> None:
        approved, rejected, waiting, edited = import_review(self._store, self._name, self._spec(), sheet, encoding)
        print(f"{approved:,} rows are approved, {rejected:,} rejected and {waiting:,} left waiting.")
        if edited:
            warn(
                f"The text of {len(edited):,} approved rows was changed, as in {edited[0]}, but the stored text is "
                "what is learnt. To keep one out, write no for it and approve the sheet again."
            )

    def report(self, days: float, threshold: float, out: Path) -> None:
        since = time.time() - days * 86_400
        if not (rows := self._store.approved(self._name, since)):
            raise UserError(f"No rows of {self._name} were approved in {days:g} days. Review some, or raise --days.")
        report = write_daily_report(out, rows, self._store.rejected(self._name, since), self._spec(), threshold)
        print(json.dumps(report, indent=1, ensure_ascii=False))

    def update(self, train: str, dev: str, overrides: list[str], folder: Path) -> None:
        release = self._release
        current = Predictor(open_task_model(release.model, best_device(), release.backbone))
        if current.model.version() != release.version:
            raise UserError(f"{release.model} has changed since it was served. Serve it again first.")
        settings = load_sections(FinetuneSettings, usual_overrides(current.model.spec) + overrides, "update")
        earlier, held_out = (
            read_for(current, name, settings.data, True, split)
            for name, split in ((train, "train"), (dev, "validation"))
        )

        def finetune(mixed: TaskFile, out: Path) -> None:
            finetune_examples(release.model, mixed, held_out, out, settings, backbone=release.backbone)

        promoted = learn(Update(self._store, release, current, earlier, held_out, settings, folder), finetune, warn)
        print(f"Version {promoted.version} of {self._name} is released. A running server takes it up within seconds.")

    def _spec(self) -> Spec:
        spec = find_spec(self._release.model)
        assert spec is not None
        return spec
