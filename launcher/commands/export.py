"""Write a run's model, or a merged LoRA model, as a transformers folder, and any model as ONNX."""

import os
from argparse import ArgumentParser, Namespace

from ... import api
from ..options import add_backbone, add_out


def add_arguments(parser: ArgumentParser) -> None:
    add_backbone(parser)
    parser.add_argument(
        "model", metavar="MODEL", help="a run or a fine-tuned model; with --onnx, any folder or Hub name"
    )
    parser.add_argument("--step", type=int, metavar="N", help="default: a finished run's model, or the newest step")
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx, and verify it in onnxruntime")
    add_out(parser)


def run(args: Namespace) -> None:
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # saving a model imports DeepSpeed, which would look for GPUs
    api.export(args.model, args.out, step=args.step, backbone=args.backbone, onnx=args.onnx)
