"""Compare confidence and accuracy on reviewed rows."""

import json
import time
from argparse import ArgumentParser, Namespace

from ...common.errors import UserError
from ...serve.store import Store
from ..options import DEFAULT, add_out, add_state, add_threshold


def add_arguments(parser: ArgumentParser) -> None:
    add_out(parser)
    parser.add_argument("--days", type=float, default=1, metavar="N", help=f"days of reviews to cover; {DEFAULT}")
    add_state(parser)
    add_threshold(parser)


def run(args: Namespace) -> None:
    from ...serve.feedback.corrections import spec_of
    from ...serve.feedback.report import write_daily_report

    store = Store(args.state)
    release = store.serving(args.task)
    since = time.time() - args.days * 86_400
    if not (rows := store.approved(release.task, since)):
        raise UserError(f"No rows of {release.task} were approved in {args.days:g} days. Review some, or raise --days.")
    report = write_daily_report(args.out, rows, store.rejected(release.task, since), spec_of(release), args.threshold)
    print(json.dumps(report, indent=1, ensure_ascii=False))
