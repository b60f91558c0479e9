"""`bertforge serve`."""

import logging
import re
import sys
from contextlib import ExitStack
from pathlib import Path

from ..data.errors import UserError
from ..serve.app import bind, run
from ..serve.catalogue import TASK_NAME, Catalogue, log
from ..serve.service import Service
from ..serve.settings import ServeSettings, is_loopback
from ..serve.store import Store
from ..tasks.task_model import find_spec
from .devices import keep_freed_memory
from .models import best_device, has_task_head

SHORTEST_TOKEN = 16


def serve(names: list[str], backbone: str | None, reset: bool, settings: ServeSettings) -> None:
    make_one = "Make one with: export BERTFORGE_TOKEN=$(openssl rand -hex 24)"
    if not is_loopback(settings.host) and len(settings.token or "") < SHORTEST_TOKEN:
        raise UserError(
            f"Others can reach {settings.host}, so it needs a token of {SHORTEST_TOKEN} characters. {make_one}"
        )
    models = dict(map(_task_and_model, names))
    if len(models) < len(names):
        raise UserError("Two models would serve the same task. Name each, as in intents=MODEL.")
    with bind(settings) as listener, ExitStack() as held:
        for model in models.values():
            if not has_task_head(model) or not find_spec(model):
                raise UserError(f"{model} has no head for a task. Give it one with `bertforge finetune`.")
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        keep_freed_memory()
        store = Store(settings.state, create=True)
        held.enter_context(store.served_alone())
        catalogue = Catalogue(store, settings.models_folder, best_device())
        settings.models_folder.mkdir(parents=True, exist_ok=True)
        catalogue.start(models, backbone, reset)
        for task, served in catalogue.served.items():
            unwatched = "" if served.spec.dev_outputs else " It was not fine-tuned here: no calibration, no drift test."
            print(f"Task {task}: {served.spec.kind}, version {served.release.version}.{unwatched}")
        listener.listen()
        host, port = listener.getsockname()[:2]
        print(
            f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}, with its routes at /docs.", flush=True
        )
        run(Service(catalogue, settings), listener)


def _task_and_model(name: str) -> tuple[str, str]:
    """[TASK=]MODEL"""
    named = None if Path(name).exists() else re.fullmatch(f"({TASK_NAME})=(.+)", name)
    folder = Path(name).resolve().name
    return (named[1], named[2]) if named else (folder if re.fullmatch(TASK_NAME, folder) else "default", name)
