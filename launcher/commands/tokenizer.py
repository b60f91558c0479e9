"""Train a WordPiece or byte-level BPE tokenizer."""

from argparse import ArgumentParser, Namespace
from typing import get_args

from ... import api
from ...data.settings import VOCAB_SIZE, TokenizerKind
from ..options import DEFAULT, add_inputs, add_max_lost, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    kind = "auto, the default, takes WordPiece unless that would lose text or indentation"
    parser.add_argument("--kind", type=str.lower, choices=get_args(TokenizerKind), default="auto", help=kind)
    parser.add_argument("--vocab-size", type=int, default=VOCAB_SIZE, metavar="N", help=DEFAULT)
    parser.add_argument("--lowercase", action="store_true", help="ignore letter case")
    parser.add_argument("--strip-accents", action="store_true", help="remove accents and other combining marks")
    add_max_lost(parser)


def run(args: Namespace) -> None:
    names = "vocab_size", "kind", "lowercase", "strip_accents", "normalize", "simplified", "max_lost"
    api.train_tokenizer(source_of(args), args.out, **{name: getattr(args, name) for name in names})
