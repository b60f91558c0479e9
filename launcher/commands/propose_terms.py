"""List the words of a domain that a tokenizer splits badly."""

from argparse import ArgumentParser, Namespace

from ...common.errors import UserError
from ...common.files import replace_text
from ...data.tokenizer.cleaning import Cleaning
from ..options import DEFAULT, TOKENIZER_HELP, add_inputs, positive, source_of


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser, out="FILE")
    parser.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR", help=TOKENIZER_HELP)
    parser.add_argument("--top", type=positive, default=500, metavar="N", help=f"most words to list; {DEFAULT}")
    parser.add_argument("--min-uses", type=positive, default=20, metavar="N", help=f"skip rarer words; {DEFAULT}")


def run(args: Namespace) -> None:
    from ...data.tokenizer.added_tokens import LIST_HEADER, with_added_tokens
    from ...data.tokenizer.propose import count_tokens, describe_saving, open_with_sample, propose_words
    from ...train.checkpoint.run_dir import tokenizer_name

    if args.out.exists():
        raise UserError(f"{args.out} already exists, and may hold your edits. Name a new file, or remove this one.")
    cleaning = Cleaning(unicode=args.normalize, simplified=args.simplified)
    tokenizer, documents = open_with_sample(tokenizer_name(args.tokenizer), cleaning, source_of(args))
    proposals = propose_words(documents, tokenizer, args.min_uses)[: args.top]
    if not proposals:
        raise UserError(f"{args.tokenizer} splits no word that is used {args.min_uses} times. Lower --min-uses.")
    words = [proposal.word for proposal in proposals]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    replace_text(args.out, LIST_HEADER + "".join(f"{word}\n" for word in words))
    for proposal in proposals[:15]:
        print(f"{proposal.uses:>9,}  {proposal.word}  ({' '.join(proposal.pieces)})")
    before, after = (count_tokens(documents, one) for one in (tokenizer, with_added_tokens(tokenizer, words)[0]))
    print(f"Wrote {len(words):,} words to {args.out}. {describe_saving(documents, before, after)}")
    print("Edit the list, then give it to `bertforge add-terms`.")
