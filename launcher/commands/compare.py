"""Compare masked language models on your text, whatever their tokenizers."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from ... import api
from ...common.console import abbreviated
from ...data.settings import COMPARED_WORDS
from ..options import DEFAULT, MODEL_HELP, add_text_options, positive, source_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--data", dest="inputs", nargs=1, required=True, metavar="FILE", help="text that none has seen")
    parser.add_argument("--words", type=positive, default=COMPARED_WORDS, metavar="N", help=f"to mask; {DEFAULT}")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_text_options(parser)


def run(args: Namespace) -> None:
    rows = api.compare(args.models, source_of(args), words=args.words)
    if args.json:
        print(json.dumps(rows))
        return
    table = [["model", "nats per word", "against the first", "parameters", "characters/s"], *map(_cells, rows)]
    table[1][2] = ""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
    print(f"Lower is better. The intervals hold 95%, over the same {rows[0]['words']:,} masked words.")


def _cells(row: dict[str, Any]) -> list[str]:
    own = "{:.3f} ({:.3f} to {:.3f})".format(row["nats_per_word"], *row["interval"])
    difference = "{:+.3f} ({:+.3f} to {:+.3f})".format(row["difference"], *row["difference_interval"])
    return [row["model"], own, difference, abbreviated(row["parameters"]), f"{row['characters_per_s']:,}"]
