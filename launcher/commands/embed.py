"""Write a vector for each row of a file."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...tasks.settings import ReadingSettings
from ..options import DEFAULT, add_backbone, add_out, add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an embedder or any encoder: a folder, a run or a Hub name")
    parser.add_argument("file", metavar="FILE", help="a table, or a text file with one input per line, of any size")
    add_out(parser, "VECTORS.npy|.jsonl")
    parser.add_argument("--prefix", default="", metavar="TEXT", help='put this before each text, such as "query: "')
    parser.add_argument("--split", default="train", metavar="NAME", help=f"the split of a Hub data set; {DEFAULT}")
    add_backbone(parser)
    add_settings(parser, ReadingSettings())


def run(args: Namespace) -> None:
    model = api.load(args.model, backbone=args.backbone)
    rows = model.embed_file(args.file, args.out, args.overrides, split=args.split, prefix=args.prefix)
    print(f"Wrote {rows:,} vectors to {args.out}, in the order of the rows. An empty line is no row.")
