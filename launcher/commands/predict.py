"""Give a fine-tuned model's answer for each row of a file."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import api
from ...tasks.settings import ReadingSettings
from ..options import add_backbone, add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".csv, .tsv or .jsonl (default: print JSON Lines)")
    parser.add_argument("--split", default="test", metavar="NAME", help="of a data set (default: %(default)s)")
    add_backbone(parser)
    add_settings(parser, ReadingSettings())


def run(args: Namespace) -> None:
    from ...tasks.apply import json_lines

    model = api.load(args.model, backbone=args.backbone)
    rows = model.predict_file(args.file, args.overrides, out=args.out, split=args.split)
    if args.out:
        print(f"Wrote {len(rows):,} predictions to {args.out}.")
    else:
        sys.stdout.buffer.write(json_lines(rows))  # as UTF-8, under any locale
