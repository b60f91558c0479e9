"""Write a sample of the stored corrections and requests to a spreadsheet."""

import shlex
from argparse import ArgumentParser, Namespace

from ...serve.store import Store
from ..options import DEFAULT, add_out, add_state, positive


def add_arguments(parser: ArgumentParser) -> None:
    add_out(parser, "FILE.csv")
    parser.add_argument("--rows", type=positive, default=500, metavar="N", help=f"most rows to write; {DEFAULT}")
    add_state(parser)


def run(args: Namespace) -> None:
    from ...serve.feedback.corrections import spec_of
    from ...serve.feedback.review import export_for_review

    store = Store(args.state)
    release = store.serving(args.task)
    written = export_for_review(store, release.task, spec_of(release), args.rows, args.out)
    print(f"Wrote {written:,} rows to {args.out}. Fix wrong answers, and write yes under approved.")
    print("Write no only to discard a row: it then counts in no report and no update. Then run:")
    command = ["bertforge", "approve", str(args.out), "--state", str(args.state), "--task", release.task]
    print(f"  {shlex.join(command)}")
