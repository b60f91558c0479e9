"""Train a WordPiece tokenizer."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...data.settings import VOCAB_SIZE
from ..options import DEFAULT, add_inputs, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument("--vocab-size", type=int, default=VOCAB_SIZE, metavar="N", help=DEFAULT)
    parser.add_argument("--lowercase", action="store_true", help="lowercase and strip accents (default: cased)")


def run(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("vocab_size", "lowercase", "normalize", "simplified")}
    api.train_tokenizer(source_of(args), args.out, **options)
