"""Write a recipe for a corpus, some GPUs and a number of hours."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...common.gpus import GPUS, GPUS_IN_A_NODE, NETWORK_GIGABITS
from ..options import DEFAULT, add_out, positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="section.key=value", help="data.corpus=DIR, and any settings to keep")
    add("--hours", type=float, required=True, metavar="H", help="the time that the run may take")
    add("--gpu", type=str.lower, choices=[*GPUS, "cpu"], help="the cluster's GPU; default: time steps on this machine")
    add("--gpus", type=positive, metavar="N", help="GPUs in the job; default: those here, or 1")
    add("--gpus-per-node", type=positive, default=GPUS_IN_A_NODE, metavar="N", help=f"at most; {DEFAULT}")
    add("--network", type=float, default=NETWORK_GIGABITS, metavar="GBITS", help=f"a node's Gb/s; {DEFAULT}")
    add_out(parser, "RECIPE.yaml")


def run(args: Namespace) -> None:
    hardware = {"gpu": args.gpu, "gpus": args.gpus, "gpus_per_node": args.gpus_per_node, "network": args.network}
    api.plan(args.overrides, args.out, hours=args.hours, **hardware)
