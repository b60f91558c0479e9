"""Tokenize text into a corpus of Arrow shards."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...data.settings import HELD_OUT_FRACTION
from ..options import add_inputs, add_part, positive, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR")
    parser.add_argument(
        "--held-out",
        type=float,
        default=HELD_OUT_FRACTION,
        metavar="FRACTION",
        help="of the documents (default: %(default)s)",
    )
    parser.add_argument("--sentences", action="store_true", help="mark sentences, for data.pair_task=nsp or sop")
    parser.add_argument(
        "--chinese-words", action="store_true", help="mark Chinese words, for data.masking=word or span"
    )
    parser.add_argument("--workers", type=positive, metavar="N", help="default: one for each core")
    add_part(parser)


def run(args: Namespace) -> None:
    names = "held_out", "sentences", "chinese_words", "normalize", "simplified", "workers", "task"
    api.prepare(source_of(args), args.tokenizer, args.out, **{name: getattr(args, name) for name in names})
