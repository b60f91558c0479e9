"""Fine-tune a model for a task. Repeat the command to resume."""

from argparse import ArgumentParser, Namespace

from ... import api
from ...common.console import print_facts
from ...tasks.settings import FinetuneSettings
from ..options import MODEL_HELP, add_backbone, add_out, add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--train", required=True, metavar="FILE", help="CSV, TSV, XLSX, JSON, Parquet, CoNLL or SQuAD")
    parser.add_argument("--dev", metavar="FILE", help="validation data; default: a fraction of the training rows")
    add_out(parser)
    add_backbone(parser)
    add_settings(parser, FinetuneSettings())


def run(args: Namespace) -> None:
    print_facts(api.finetune(args.model, args.train, args.out, args.overrides, dev=args.dev, backbone=args.backbone))
    print(f"The model is in {args.out}, and its report in {args.out / 'report'}.")
