"""Write a run's model, or a merged LoRA model, as a transformers folder."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import api
from ..options import add_backbone, add_out


def add_arguments(parser: ArgumentParser) -> None:
    add_backbone(parser)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory, or a LoRA model to merge")
    parser.add_argument("--step", type=int, metavar="N", help="default: a finished run's model, or the newest step")
    add_out(parser)


def run(args: Namespace) -> None:
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # saving a model imports DeepSpeed, which would look for GPUs
    api.export(args.run, args.out, step=args.step, backbone=args.backbone)
