"""Options that several commands have, and the types of their values."""

import argparse
import re
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from ..common.errors import UserError
from ..common.settings import flatten
from ..data.settings import MAX_LOST, Format, Source, TextUnit
from ..data.tokenizer.cleaning import UnicodeForm
from ..recipes.loader import setting_names
from ..serve.settings import STATE
from ..tasks.settings import THRESHOLD

DEFAULT = "default: %(default)s"
MODEL_HELP = "a run directory as RUN[@STEP], a transformers folder or a Hub name"
TOKENIZER_HELP = "a tokenizer or model folder, a run directory or a Hub name"


def add_inputs(parser: ArgumentParser, out: str = "DIR") -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="paths, globs, URLs or hf:OWNER/NAME[:CONFIG]")
    add_out(parser, out)
    add_text_options(parser)
    parser.add_argument("--normalize", type=str.upper, choices=get_args(UnicodeForm), help="normalise Unicode first")
    parser.add_argument("--simplified", action="store_true", help="turn Traditional Chinese into Simplified first")


def add_out(parser: ArgumentParser, metavar: str = "DIR") -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help="where to write the result")


def add_text_options(parser: ArgumentParser, default_split: str = "train") -> None:
    parser.add_argument("--format", type=str.lower, choices=get_args(Format), help="default: from the file extension")
    add_encoding(parser)
    parser.add_argument("--split", metavar="NAME", help=f"of a data set or a folder; default: {default_split}")
    parser.add_argument("--skip-bad", action="store_true", help="skip unreadable documents, and count them")
    parser.add_argument("--text-field", metavar="NAME", help="the column with the text, unless it has a usual name")
    parser.add_argument(
        "--text-unit",
        choices=get_args(TextUnit),
        default="auto",
        help="what one document of a text file is: a line, a block between blank lines, or the file; default: auto",
    )


def add_max_lost(parser: ArgumentParser) -> None:
    explanation = f"stop if the tokenizer loses more than this fraction of the characters; {DEFAULT}"
    parser.add_argument("--max-lost", type=fraction, default=MAX_LOST, metavar="FRACTION", help=explanation)


def add_encoding(parser: ArgumentParser) -> None:
    parser.add_argument("--encoding", type=_encoding, default="utf-8", metavar="NAME", help=f"of the text; {DEFAULT}")


def _encoding(name: str) -> str:
    from ..data.readers.records import codec_name

    try:
        return codec_name(name)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def add_training_options(parser: ArgumentParser) -> None:
    parser.add_argument("--ranks", type=positive, metavar="N", help="processes; default: one per GPU, or 1 on CPU")
    parser.add_argument("--deepspeed_config", "--deepspeed-config", metavar="FILE", help="a custom DeepSpeed config")
    _list_settings(parser, setting_names())


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="settings to change, listed below")


def add_settings(parser: ArgumentParser, defaults: BaseModel) -> None:
    add_overrides(parser)
    _list_settings(parser, list(flatten(defaults)))


def _list_settings(parser: ArgumentParser, names: list[str]) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "settings:\n" + textwrap.indent(textwrap.fill(" ".join(names), 78), "  ")


def source_of(args: Namespace) -> Source:
    return Source(
        tuple(args.inputs),
        args.text_field,
        args.text_unit,
        args.format,
        args.encoding,
        args.split or "train",
        args.skip_bad,
    )


def with_deepspeed_config(args: Namespace, overrides: list[str]) -> list[str]:
    return overrides + ([f"train.deepspeed_config={args.deepspeed_config}"] if args.deepspeed_config else [])


def add_state(parser: ArgumentParser, of_one_task: bool = True) -> None:
    parser.add_argument("--state", type=Path, default=STATE, metavar="DIR", help=f"the server's state; {DEFAULT}")
    if of_one_task:
        parser.add_argument("--task", metavar="NAME", help="needed if the server has several tasks")


def add_threshold(parser: ArgumentParser) -> None:
    parser.add_argument("--threshold", type=fraction, default=THRESHOLD, help=f"defer below this confidence; {DEFAULT}")


def add_part(parser: ArgumentParser) -> None:
    parser.add_argument("--task", type=_part, default=(1, 1), metavar="I/N", help="do part I of N, counting from 1")


def _part(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise argparse.ArgumentTypeError(f"{text} is not of the form I/N, with I from 1 to N")
    return int(parts[1]), int(parts[2])


def add_backbone(parser: ArgumentParser) -> None:
    parser.add_argument("--backbone", metavar="NAME_OR_DIR", help="a PEFT model's backbone, if it has moved")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a fraction from 0 to 1")
    return float(text)
