"""Show a model's predictions for each [MASK]."""

from argparse import ArgumentParser, Namespace

from ... import api
from ..options import DEFAULT, MODEL_HELP, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("text", metavar="TEXT", help="a text with at least one [MASK]")
    parser.add_argument("--top", type=positive, default=5, metavar="N", help=f"tokens to show per mask; {DEFAULT}")


def run(args: Namespace) -> None:
    print_guesses(api.load(args.model), args.text, args.top)


def print_guesses(model: api.Model, text: str, top: int) -> None:
    masks = model.fill_mask(text, top)
    print(text)
    for number, candidates in enumerate(masks, start=1):
        print(f"  mask {number}: " + "   ".join(f"{token} {probability:.1%}" for token, probability in candidates))
