"""Tokenize text into a corpus of Arrow shards."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...common.errors import UserError
from ...data.settings import HELD_OUT_CHARACTERS, HELD_OUT_FRACTION
from ..options import TOKENIZER_HELP, add_inputs, add_max_lost, add_part, positive, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR", help=TOKENIZER_HELP)
    held_out = (
        "a fraction of the documents to hold out for evaluation, or an input to hold out instead (may be repeated); "
        f"default: {HELD_OUT_FRACTION}, up to {HELD_OUT_CHARACTERS:,} characters"
    )
    parser.add_argument("--held-out", action="append", default=[], metavar="FRACTION_OR_INPUT", help=held_out)
    parser.add_argument("--sentences", action="store_true", help="mark sentences, for data.pair_task=nsp or sop")
    parser.add_argument("--chinese-words", action="store_true", help="segment Chinese, for data.masking=word or span")
    parser.add_argument("--workers", type=positive, metavar="N", help="processes to use; default: one per core")
    add_max_lost(parser)
    add_part(parser)


def run(args: Namespace) -> None:
    names = "sentences", "chinese_words", "normalize", "simplified", "max_lost", "workers", "task"
    options = {name: getattr(args, name) for name in names}
    api.prepare(source_of(args), args.tokenizer, args.out, held_out=_held_out(args.held_out), **options)


def _held_out(values: list[str]) -> float | list[str] | None:
    inputs = [value for value in values if not _is_number(value)]
    if inputs and inputs != values:
        raise UserError("--held-out takes either a fraction or inputs, and not both.")
    return inputs or (float(values[-1]) if values else None)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
