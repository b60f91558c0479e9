"""Fine-tune the served model on approved corrections, and release the result if it has learnt them and is as good."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...serve.settings import ServeSettings
from ...serve.store import Store
from ...tasks.settings import FinetuneSettings
from ..options import add_settings, add_state


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--train", required=True, metavar="FILE", help="earlier training data, to prevent forgetting")
    parser.add_argument("--dev", required=True, metavar="FILE", help="held-out data that decides on the release")
    add_state(parser)
    add_settings(parser, FinetuneSettings())
    parser.add_argument("--models", type=Path, metavar="DIR", help="where new models are kept (default: STATE/models)")


def run(args: Namespace) -> None:
    from ...serve.feedback.update import update

    store, folder = Store(args.state), ServeSettings(state=args.state, models=args.models).models_folder
    release = update(store, store.serving(args.task), args.train, args.dev, args.overrides, folder)
    print(f"Version {release.version} of {release.task} is released. A running server loads it within seconds.")
