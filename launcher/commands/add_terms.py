"""Add a domain vocabulary to a tokenizer, and count the tokens that it saves on a text."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...common.console import warn
from ...common.errors import UserError
from ...common.files import new_directory, require_empty
from ...data.tokenizer.cleaning import Cleaning
from ..options import TOKENIZER_HELP, add_inputs, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR", help=TOKENIZER_HELP)
    parser.add_argument("--terms", type=Path, required=True, metavar="FILE", help="one word per line, in UTF-8")


def run(args: Namespace) -> None:
    from ...data.tokenizer.added_tokens import read_word_list, with_added_tokens
    from ...data.tokenizer.propose import count_tokens, describe_saving, open_with_sample
    from ...data.tokenizer.save import save_tokenizer
    from ...train.checkpoint.run_dir import tokenizer_name

    require_empty(args.out)
    words, cleaning = read_word_list(args.terms), Cleaning(unicode=args.normalize, simplified=args.simplified)
    tokenizer, documents = open_with_sample(tokenizer_name(args.tokenizer), cleaning, source_of(args))
    grown, added = with_added_tokens(tokenizer, words)
    if not added:
        raise UserError(f"{args.terms} has no word that {args.tokenizer} splits. Use that tokenizer as it is.")
    ids, before, after = grown.get_added_vocab(), count_tokens(documents, tokenizer), count_tokens(documents, grown)
    unused = [word for word in added if not after[ids[word]]]
    # A word may contain a separator, as 1,3-diol does, so only the text can tell it from a second column.
    if line := next((word for word in unused if re.search("[,;|，；、]", word)), None):
        raise UserError(f"{args.terms} has the line {line!r}, which the text never has. Keep only one column.")
    with new_directory(args.out) as staging:
        save_tokenizer(grown, staging)
    skipped = f" ({len(words) - len(added):,} more were repeats or existing tokens)" * (len(words) > len(added))
    print(f"Wrote {args.out}, with {len(added):,} added tokens{skipped}. {describe_saving(documents, before, after)}")
    if unused:
        warn(f"{len(unused):,} of them do not occur in the text, and may never be learnt: {', '.join(unused[:15])}")
