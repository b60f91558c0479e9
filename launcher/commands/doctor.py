"""Check the installation, and check a run's settings before it is queued."""

from argparse import ArgumentParser, Namespace
from functools import partial

from ...common.gpus import GPUS
from ...recipes.loader import load_settings, split_arguments
from ..options import add_training_options, positive, with_deepspeed_config


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="default recipe: base")
    parser.add_argument("--gpu", type=str.lower, choices=GPUS, help="the job's GPU type, if not this machine's")
    parser.add_argument("--gpus", type=positive, metavar="N", help="GPUs in the job; default: those here, or 8")
    add_training_options(parser)


def run(args: Namespace) -> None:
    recipe, overrides = split_arguments(args.arguments)
    overrides = with_deepspeed_config(args, overrides)
    settings = load_settings(recipe or "base", overrides)
    from ...common.devices import gpu_count
    from ...train.runtime.launch import launch
    from ..checks import Plan, examine

    plan = Plan(settings, args.gpu, args.gpus, corpus_required=bool(recipe or overrides))
    launch(partial(examine, plan), args.ranks or gpu_count() or 2, settings.train.stall_minutes)
