"""Cluster a file of queries, or those that the server has deferred, into candidate intents."""

import shlex
from argparse import ArgumentParser, Namespace
from itertools import islice

from ... import api
from ...common.settings import load_sections
from ...serve.store import Store
from ...tasks.settings import ReadingSettings
from ..options import add_backbone, add_out, add_settings, add_state


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="default: what `serve --keep-deferred` has stored")
    parser.add_argument("--model", metavar="EMBEDDER", help="default: a small public one for the queries' language")
    add_out(parser, "SHEET.csv")
    add_backbone(parser)
    add_state(parser)
    add_settings(parser, ReadingSettings())


def run(args: Namespace) -> None:
    from ...serve.feedback.discovery import Query, queries_file, require_new_sheets, stored_queries, write_clusters
    from ...tasks.clusters import MAX_TEXTS, default_embedder, find_clusters
    from ...tasks.files.columns import Expected
    from ...tasks.files.loading import stream_texts

    require_new_sheets(args.out)
    settings = load_sections(ReadingSettings, args.overrides, "discover").data
    if args.file:
        queries = [
            Query(one.text) for one in islice(stream_texts(args.file, settings, "train", Expected()), MAX_TEXTS + 1)
        ]
    else:
        store = Store(args.state)
        queries = stored_queries(store, store.serving(args.task).task)
    texts = [query.text for query in queries]
    clusters = find_clusters(
        texts, lambda some: api.load(args.model or default_embedder(texts), backbone=args.backbone).embed(some)
    )
    write_clusters(queries, clusters, args.out)
    clustered = sum(len(cluster.members) for cluster in clusters)
    print(f"Wrote {len(clusters):,} clusters, with {clustered:,} of the {len(queries):,} queries, to {args.out}.")
    print(
        f"Name each one that the model should learn. To leave a query out, write no for it in {queries_file(args.out)}."
    )
    command = [
        "bertforge",
        "approve",
        str(args.out),
        "--state",
        str(args.state),
        *(["--task", args.task] if args.task else []),
    ]
    print(f"Then run:\n  {shlex.join(command)}")
