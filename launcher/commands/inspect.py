"""Describe a corpus, show a run's status, or show the batch of a step."""

import math
from argparse import ArgumentParser, Namespace
from itertools import dropwhile
from pathlib import Path

from ...common.console import print_facts
from ...common.errors import UserError
from ...data.corpus import describe_corpus
from ...data.manifest import MANIFEST
from ..options import DEFAULT, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="CORPUS_OR_RUN", help="a prepared corpus or a run directory")
    parser.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="with a corpus only")
    parser.add_argument("--step", type=positive, metavar="N", help="show the packed sequences that this step trains on")
    parser.add_argument("--rows", type=positive, default=4, metavar="N", help=f"packed sequences to show; {DEFAULT}")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> None:
    from ...train.checkpoint.run_dir import RunDir
    from ...train.checkpoint.status import describe_run
    from ..show_rows import show_step

    if args.step is not None or args.arguments:
        show_step(args.path, args.arguments, args.step or 1, args.rows, args.json)
    elif (args.path / MANIFEST).exists():
        facts = describe_corpus(args.path)
        histogram = None if args.json else facts.pop("length_histogram")
        print_facts(facts, args.json)
        if histogram:
            print(_draw_histogram(histogram))
    elif RunDir(args.path).exists():
        print_facts(describe_run(RunDir(args.path)), args.json)
    else:
        raise UserError(f"{args.path} is neither a corpus from `bertforge prepare` nor a run directory.")


def _draw_histogram(counts: list[int]) -> str:
    lines = ["", "Documents by their number of tokens"]
    for power, count in dropwhile(lambda entry: not entry[1], enumerate(counts)):
        bar = "#" * math.ceil(40 * count / max(counts))
        lines.append(f"{2**power:>10,} to {2 ** (power + 1) - 1:<10,} {count:>13,} {bar}".rstrip())
    return "\n".join(lines)
