"""Answer HTTP requests with fine-tuned models."""

import os
import re
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from ...common.errors import UserError
from ...serve.settings import TASK_NAME, ServeSettings
from ..options import DEFAULT, add_backbone, add_state, add_threshold, fraction, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="+", metavar="[TASK=]MODEL", help="TASK defaults to the model's folder name")
    parser.add_argument("--host", default=ServeSettings.host, help="any other than %(default)s needs BERTFORGE_TOKEN")
    parser.add_argument("--port", type=int, default=ServeSettings.port, metavar="N", help=f"the TCP port; {DEFAULT}")
    parser.add_argument("--sample", type=fraction, default=0, metavar="FRACTION", help="inputs to store for review")
    parser.add_argument("--keep-deferred", action="store_true", help="store deferred inputs, for `bertforge discover`")
    queue, drift = f"the backlog at which requests get 503; {DEFAULT}", f"time between drift tests; {DEFAULT}"
    parser.add_argument("--queue", type=positive, default=ServeSettings.queue, metavar="CHARACTERS", help=queue)
    parser.add_argument("--drift-minutes", type=float, default=ServeSettings.drift_minutes, metavar="N", help=drift)
    parser.add_argument("--reset", action="store_true", help="serve exactly these models, not their later updates")
    add_backbone(parser)
    add_state(parser, of_one_task=False)
    add_threshold(parser)
    parser.add_argument("--models", type=Path, metavar="DIR", help="where new models are kept (default: STATE/models)")


def run(args: Namespace) -> None:
    from ...hub.models import has_task_head
    from ...serve.server import serve

    options = {field.name: getattr(args, field.name) for field in fields(ServeSettings) if field.name in args}
    token, admin_token = os.environ.get("BERTFORGE_TOKEN"), os.environ.get("BERTFORGE_ADMIN_TOKEN")
    models = dict(map(_task_and_model, args.model))
    if len(models) < len(args.model):
        raise UserError("Two models would serve the same task. Name each, as in intents=MODEL.")
    if headless := [model for model in models.values() if not has_task_head(model)]:
        raise UserError(f"{headless[0]} has no head for a task. Give it one with `bertforge finetune`.")
    serve(models, args.backbone, args.reset, ServeSettings(**options, token=token, admin_token=admin_token))


def _task_and_model(name: str) -> tuple[str, str]:
    """Parse [TASK=]MODEL."""
    named = None if Path(name).exists() else re.fullmatch(f"({TASK_NAME})=(.+)", name)
    folder = Path(name).resolve().name
    return (named[1], named[2]) if named else (folder if re.fullmatch(TASK_NAME, folder) else "default", name)
