"""Import the verdicts from a spreadsheet that `bertforge review` or `bertforge discover` wrote."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...common.console import warn
from ...serve.store import Store
from ..options import add_encoding, add_state


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sheet", type=Path, metavar="FILE", help="the reviewed spreadsheet")
    add_encoding(parser)
    add_state(parser)


def run(args: Namespace) -> None:
    from ...serve.feedback.corrections import spec_of
    from ...serve.feedback.discovery import import_clusters
    from ...serve.feedback.review import import_review, read_sheet

    store = Store(args.state)
    release = store.serving(args.task)
    spec, lines = spec_of(release), read_sheet(args.sheet, args.encoding)
    if lines and "cluster" in lines[0].fields:
        print(*import_clusters(store, release, spec, args.sheet, lines, args.encoding), sep="\n")
        print("`bertforge update` learns these queries.")
        return
    approved, rejected, waiting, edited = import_review(store, release.task, spec, args.sheet, lines)
    print(f"{approved:,} rows are approved, {rejected:,} rejected and {waiting:,} left waiting.")
    if edited:
        warn(
            f"The text of {len(edited):,} approved rows was changed, as in {edited[0]}, but training uses the "
            "stored text. To keep a row out, write no for it and approve the sheet again."
        )
