"""Pretrain on every visible GPU, or on the CPU. Repeat the command to resume."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...common.signals import watch_signals
from ...recipes.reader import shipped_recipes
from ..options import add_overrides, add_training_options, with_deepspeed_config


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"{', '.join(shipped_recipes())} or a YAML file")
    add_overrides(parser)
    add_training_options(parser)


def run(args: Namespace) -> None:
    watch_signals()  # this comes first, so that Slurm's time warning during the slow imports does not kill the job
    api.pretrain(args.recipe, with_deepspeed_config(args, args.overrides), ranks=args.ranks, as_command=True)
