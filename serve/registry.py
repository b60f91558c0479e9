"""The loaded model of each task. The store says which to serve, and a new one is swapped in only once it has loaded."""

import logging
import re
import threading
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import torch

from ..common.errors import UserError
from ..tasks.examples import Example
from ..tasks.models.finding import backbone_of
from ..tasks.models.opening import open_task_model
from ..tasks.predictor import Predictor
from .drift import DriftMonitor
from .settings import TASK_NAME
from .store import Release, Store

log = logging.getLogger("bertforge.serve")
# A pickle is ignored only where the same weights lie beside it as safetensors.
_SAFE_TWINS = {
    "pytorch_model*": ("model.safetensors", "model.safetensors.index.json"),
    "*_Dense/pytorch_model*": ("model.safetensors",),
    "adapter_model.bin": ("adapter_model.safetensors",),
}


class ServedModel:
    def __init__(self, task: str, model: str, backbone: str | None, device: torch.device) -> None:
        self.predictor = Predictor(open_task_model(model, device, backbone, share=True))
        self.spec, self.kind = self.predictor.model.spec, self.predictor.model.kind
        self.predictor.predict([Example("a", "b" if self.spec.pairs else None)])  # fail early if it is broken
        moved_to = _absolute(backbone) if backbone and self.spec.backbone else None
        self.release = Release(task, _absolute(model), moved_to, self.predictor.model.version())
        self.drift_monitor = DriftMonitor(self.spec.dev_outputs)


class Registry:
    def __init__(self, store: Store, folder: Path, device: torch.device) -> None:
        self.store, self._folder, self.device = store, folder, device
        self.served: dict[
            str, ServedModel
        ] = {}  # once serving, it is replaced and never mutated, so readers need no lock
        self._lock = threading.Lock()
        self._command_line_tasks: list[str] = []
        self._failed: set[Release] = set()

    def start(self, models: Mapping[str, str], backbone: str | None, reset: bool) -> None:
        """Serve the command line's models. If one was served before and then updated, keep serving the update."""
        self._command_line_tasks, history = list(models), self.store.history(with_withdrawn=True)
        for task, model in models.items():
            served = ServedModel(task, model, backbone, self.device)
            named = served.release._replace(by_command=True)
            before = [release.version for release in history.get(task, []) if release.by_command]
            if reset or before[-1:] != [named.version]:
                self.store.release(named)
            self.store.relocate(named)
            self.served[task] = served
        for releases in self.store.history().values():
            for release in releases:
                self._relocate_if_moved(release)
        if failures := self.sync_with_store():
            raise UserError(f"{failures[0]} Restore it, or serve a model under that task's name with --reset.")

    def sync_with_store(self) -> list[str]:
        """Load what `bertforge update` has released, and return a message for each new failure."""
        failures = []
        with self._lock:
            history, served = self.store.history(), {}
            # Skip tasks that an earlier command line named and this one does not.
            added = [task for task, releases in history.items() if not releases[0].by_command]
            for task in dict.fromkeys(task for task in (*self._command_line_tasks, *added) if task in history):
                release, current = history[task][-1], self.served.get(task)
                if release not in self._failed and (current is None or current.release.version != release.version):
                    try:
                        current = self._reopen(release)
                        log.info("Task %s is now version %s, from %s.", task, release.version, release.model)
                    except (UserError, OSError) as error:
                        self._failed.add(release)
                        failures.append(f"The task {task} cannot open its version {release.version}: {error}")
                if current:
                    served[task] = current
            self.served = served
        return failures

    def put(self, task: str, model: str, backbone: str | None) -> ServedModel:
        """Add or replace a task. `model` and `backbone` name folders inside the models folder."""
        if not re.fullmatch(TASK_NAME, task):
            raise UserError("A task's name has up to 64 letters, digits, dots, dashes and underscores.")
        with self._lock:
            folder = self._in_models_folder(model)
            backbone = self._in_models_folder(backbone) if backbone else self._trusted_backbone(folder)
            served = ServedModel(task, folder, backbone, self.device)
            if (old := self.served.get(task)) is None:
                self.store.forget(task)
            elif old.spec.kind != served.spec.kind:
                raise UserError(f"Callers of {task} expect {old.spec.kind}. Serve this model under another task name.")
            if old and old.release.version == served.release.version:  # a repeated request adds no rollback step
                self.store.relocate(served.release)
            else:
                self.store.release(served.release)
            self.served = self.served | {task: served}
        log.info("Task %s is now version %s.", task, served.release.version)
        return served

    def roll_back(self, task: str) -> ServedModel:
        with self._lock:
            *earlier, last = self.store.history()[task]
            if not earlier:
                raise UserError(f"The task {task} has no earlier model to roll back to.")
            served = self._reopen(earlier[-1])
            self.store.withdraw(last)
            self.served = self.served | {task: served}
        log.info("Task %s is back at version %s.", task, served.release.version)
        return served

    def remove(self, task: str) -> None:
        with self._lock:
            if task in self._command_line_tasks:
                raise UserError(f"The task {task} is named on the command line. Start the server without it.")
            self.store.forget(task)
            self.served = {name: served for name, served in self.served.items() if name != task}

    def _relocate_if_moved(self, release: Release) -> None:
        """Update a release's paths if the models folder has moved. `_reopen` checks that the model is the same."""
        model = self._folder / Path(release.model).name
        if not (_is_gone(release.model) and model.is_dir()):
            return
        stated, backbone = backbone_of(str(model)), release.backbone
        if stated and _is_gone(old := backbone or stated.name):
            if (beside := self._folder / Path(old).name).is_dir():
                backbone = _absolute(str(beside))
            elif named := self.served.get(release.task):
                backbone = named.release.backbone if named.spec.backbone else named.release.model
        self.store.relocate(release._replace(model=_absolute(str(model)), backbone=backbone))

    def _reopen(self, release: Release) -> ServedModel:
        served = ServedModel(release.task, release.model, release.backbone, self.device)
        if served.release.version != release.version:
            raise UserError(f"{release.model} has changed since it was version {release.version}.")
        return served

    def _in_models_folder(self, name: str) -> str:
        path = (self._folder / name).resolve() if re.fullmatch(r"[^\0]{1,200}", name) else self._folder.resolve()
        if self._folder.resolve() not in path.parents or not path.is_dir():
            raise UserError(f"The models folder has no folder {name[:200]!a}. Copy it there first.")
        pickles = ((file, twins) for pattern, twins in _SAFE_TWINS.items() for file in path.glob(pattern))
        if not all(any(file.with_name(twin).exists() for twin in twins) for file, twins in pickles):
            raise UserError(f"{name!a} has its weights in a pickle, which a request may not load. Use safetensors.")
        return str(path)

    def _trusted_backbone(self, model: str) -> str | None:
        """Trust the backbone that a model names only if it is inside the models folder or already in use."""
        if (stated := backbone_of(model)) is None:
            return None
        for served in self.served.values():
            used = served.spec.backbone
            if used and (used.fingerprint == stated.fingerprint if stated.fingerprint else used.name == stated.name):
                return served.release.backbone or used.name
        releases = chain.from_iterable(self.store.history().values())
        if any(release.model == stated.name for release in releases):
            return None
        try:
            return self._in_models_folder(stated.name)
        except UserError as error:
            advice = 'Copy it into the models folder, and name it in "backbone".'
            raise UserError(f"The model's backbone is not in use here. {advice}") from error


def _is_gone(name: str) -> bool:
    return Path(name).is_absolute() and not Path(name).exists()


def _absolute(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name
