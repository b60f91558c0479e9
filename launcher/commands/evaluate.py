"""Score a task model on a labelled file, or a masked language model on a corpus, text or minimal pairs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import api
from ...common.console import print_facts
from ...data.settings import HELD_OUT_ROWS
from ...tasks.settings import ReadingSettings
from ..options import (
    DEFAULT,
    MODEL_HELP,
    add_backbone,
    add_settings,
    add_text_options,
    add_threshold,
    positive,
    source_of,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_settings(parser, ReadingSettings())
    add_backbone(parser)
    parser.add_argument("--report", type=Path, metavar="DIR", help="write per-class scores, plots and the worst errors")
    parser.add_argument("--data", dest="inputs", nargs=1, required=True, metavar="CORPUS_OR_FILE", help="what to score")
    parser.add_argument("--seq-len", type=positive, metavar="N", help="default: the pretraining length, or 128")
    parser.add_argument(
        "--rows", type=positive, default=HELD_OUT_ROWS, metavar="N", help=f"most packed sequences to score; {DEFAULT}"
    )
    parser.add_argument("--hide-later-pieces", action="store_true", help="in minimal pairs, mask a word's rest too")
    add_threshold(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_text_options(parser, "a data set's test or validation split")


def run(args: Namespace) -> None:
    model = api.load(args.model, backbone=args.backbone)
    options = {
        name: getattr(args, name) for name in ("report", "seq_len", "rows", "hide_later_pieces", "split", "threshold")
    }
    scores = model.evaluate(source_of(args), args.overrides, **options)
    kinds = {} if args.json else scores.pop("kinds", {})
    print_facts({f"  {kind}": accuracy for kind, accuracy in kinds.items()} | scores, args.json)
