"""Parse the command line, run the command, and turn a UserError into a message."""

import argparse
import importlib
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import Path

from ..common.errors import UserError, suggestion
from ..common.files import local_path
from ..recipes.loader import split_arguments
from ..train.runtime import srun
from ..train.runtime.failure import report_failure
from .commands import COMMANDS, demo, pretrain
from .options import add_training_options

_EXTRAS = {
    **dict.fromkeys(("python_calamine", "resiliparse"), "files"),
    **dict.fromkeys(
        ("accelerate", "dateutil", "matplotlib", "peft", "scipy", "sentence_transformers", "sklearn"), "tasks"
    ),
    **dict.fromkeys(("cn2an", "dateparser", "jionlp", "text_to_num"), "slots"),
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "onnx"),
    **dict.fromkeys(("fastapi", "prometheus_client", "uvicorn"), "serve"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = ArgumentParser(prog="bertforge", description="Pretrain, fine-tune and serve BERT-size encoders.")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f".commands.{name.replace('-', '_')}", __package__)
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
        subparsers.choices[name].set_defaults(command=module.run)
    if argv and argv[0] in COMMANDS:
        _run(subparsers.choices[argv[0]].parse_intermixed_args(argv[1:]))
    elif argv and not argv[0].startswith("-"):
        parser.error(f"there is no command {argv[0]}.{suggestion(argv[0], COMMANDS)}")
    else:
        parser.parse_args(argv)
        parser.print_help()


def rank_main() -> None:
    parser = ArgumentParser(
        prog="deepspeed launcher/run.py",
        description="Pretrain, as one rank of a launcher. With no recipe and no data.corpus, run the demo.",
    )
    parser.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="the run's settings")
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)  # also in LOCAL_RANK
    parser.add_argument("--deepspeed", action="store_true", help=argparse.SUPPRESS)  # customary, and implied
    add_training_options(parser)
    args = parser.parse_intermixed_args()
    recipe, args.overrides = split_arguments(args.arguments)
    own_text = recipe or any(override.startswith("data.corpus=") for override in args.overrides)
    args.recipe, args.command = recipe or "tiny", pretrain.run if own_text else demo.run
    _run(args)


def _run(args: Namespace) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # do not fail on a character that the locale lacks
    try:
        srun.adopt_rank()
        for value in vars(args).values():
            if isinstance(value, Path):
                local_path(value)
        args.command(args)
    except (UserError, OSError) as error:
        report_failure(error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        report_failure(UserError(f"This needs {error.name}. In the checkout, run: pip install '.[{extra}]'"))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
