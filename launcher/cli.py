"""The command line."""

import argparse
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from io import TextIOWrapper

from ..data.errors import UserError, suggestion
from . import commands, srun
from .notices import report_failure
from .options import add_training_options
from .parsers import make_parsers

_EXTRAS = {
    **dict.fromkeys(("accelerate", "matplotlib", "peft", "scipy", "seqeval", "sklearn"), "tasks"),
    **dict.fromkeys(("fastapi", "prometheus_client", "uvicorn"), "serve"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser, parsers = make_parsers()
    if argv and argv[0] in parsers:
        _run(parsers[argv[0]].parse_intermixed_args(argv[1:]))
    elif argv and not argv[0].startswith("-"):
        parser.error(f"there is no command {argv[0]}.{suggestion(argv[0], parsers)}")
    else:
        parser.parse_args(argv)
        parser.print_help()


def rank_main() -> None:
    parser = ArgumentParser(
        prog="deepspeed launcher/run.py",
        description="Pretrain, as one rank of a launcher. With no recipe and no data.corpus, run the demo.",
    )
    parser.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value")
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)  # also in LOCAL_RANK
    parser.add_argument("--deepspeed", action="store_true", help=argparse.SUPPRESS)  # customary, and implied
    add_training_options(parser)
    parser.set_defaults(command=commands.launched)
    _run(parser.parse_intermixed_args())


def _run(args: Namespace) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a character that the locale lacks is no failure
    # transformers would fetch GPU kernels from the Hub: that runs downloaded code, and fails without a network.
    os.environ["USE_HUB_KERNELS"] = "0"
    try:
        srun.adopt_rank()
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
