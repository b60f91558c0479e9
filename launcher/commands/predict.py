"""Predict each row of a file with a fine-tuned model."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import api
from ...tasks.settings import ReadingSettings
from ..options import DEFAULT, add_backbone, add_settings, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a fine-tuned model: a folder or a Hub name")
    parser.add_argument("file", metavar="FILE", help="a task file, or a text file with one input per line")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".csv, .tsv or .jsonl (default: print JSON Lines)")
    parser.add_argument("--split", default="test", metavar="NAME", help=f"the split of a Hub data set; {DEFAULT}")
    parser.add_argument("--top-k", type=positive, default=0, metavar="K", help="also list the K likeliest classes")
    add_backbone(parser)
    add_settings(parser, ReadingSettings())


def run(args: Namespace) -> None:
    from ...tasks.apply import json_lines

    model = api.load(args.model, backbone=args.backbone)
    rows = model.predict_file(args.file, args.overrides, out=args.out, split=args.split, top_k=args.top_k)
    if args.out:
        print(f"Wrote {len(rows):,} predictions to {args.out}.")
    else:
        sys.stdout.buffer.write(json_lines(rows))  # as UTF-8, under any locale
