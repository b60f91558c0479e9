"""Tokenize text into a corpus of Arrow shards."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...data.settings import HELD_OUT_FRACTION
from ..options import DEFAULT, TOKENIZER_HELP, add_inputs, add_part, positive, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR", help=TOKENIZER_HELP)
    held_out = f"the fraction of documents to hold out for evaluation; {DEFAULT}"
    parser.add_argument("--held-out", type=float, default=HELD_OUT_FRACTION, metavar="FRACTION", help=held_out)
    parser.add_argument("--sentences", action="store_true", help="mark sentences, for data.pair_task=nsp or sop")
    parser.add_argument("--chinese-words", action="store_true", help="segment Chinese, for data.masking=word or span")
    parser.add_argument("--workers", type=positive, metavar="N", help="processes to use; default: one per core")
    add_part(parser)


def run(args: Namespace) -> None:
    names = "held_out", "sentences", "chinese_words", "normalize", "simplified", "workers", "task"
    api.prepare(source_of(args), args.tokenizer, args.out, **{name: getattr(args, name) for name in names})
