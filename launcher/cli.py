"""The command line."""

import argparse
import codecs
import io
import re
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from ..data.cleaning import UnicodeForm
from ..data.errors import UserError, suggestion
from ..data.settings import HELD_OUT_ROWS, HELD_OUT_SHARE, VOCAB_SIZE, Format, TextUnit
from ..tasks.settings import FinetuneSettings, ReadingSettings
from . import commands, srun
from .gpus import GPUS
from .notices import report_failure
from .recipe import names_in, setting_names, shipped_recipes

Command = Callable[[Namespace], None]
_EXTRAS = {
    **dict.fromkeys(("accelerate", "matplotlib", "peft", "scipy", "seqeval", "sklearn"), "tasks"),
    **dict.fromkeys(("fastapi", "prometheus_client", "uvicorn"), "serve"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser, parsers = _parsers()
    if argv and argv[0] in parsers:
        _run(parsers[argv[0]].parse_intermixed_args(argv[1:]))
    elif argv and not argv[0].startswith("-"):
        parser.error(f"there is no command {argv[0]}.{suggestion(argv[0], parsers)}")
    else:
        parser.parse_args(argv)
        parser.print_help()


def rank_main() -> None:
    parser = ArgumentParser(
        prog="deepspeed launcher/run.py",
        description="Pretrain, as one rank of a launcher. With no recipe and no data.corpus, run the demo.",
    )
    parser.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value")
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)  # also in LOCAL_RANK
    parser.add_argument("--deepspeed", action="store_true", help=argparse.SUPPRESS)  # customary, and implied
    _add_training_options(parser)
    parser.set_defaults(command=commands.launched)
    _run(parser.parse_intermixed_args())


def _run(args: Namespace) -> None:
    try:
        srun.adopt_rank()
        args.command(args)
    except (UserError, OSError) as error:
        report_failure(error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        report_failure(UserError(f"This needs {error.name}. In the checkout, run: pip install '.[{extra}]'"))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    parser = ArgumentParser(prog="bertforge", description="Pretrain BERT-size encoders on DeepSpeed ZeRO-2.")
    subparsers = parser.add_subparsers(metavar="COMMAND")

    def add(command: Command, summary: str) -> ArgumentParser:
        sub = subparsers.add_parser(command.__name__.replace("_", "-"), help=summary, description=summary)
        sub.set_defaults(command=command)
        return sub

    sub = add(commands.demo, "train a tiny model on Python's own documentation")
    sub.add_argument("overrides", nargs="*", metavar="section.key=value")
    _add_training_options(sub)

    sub = add(commands.tokenizer, "train a WordPiece tokenizer")
    _add_inputs(sub)
    sub.add_argument("--vocab-size", type=int, default=VOCAB_SIZE, metavar="N", help="default: %(default)s")
    sub.add_argument("--lowercase", action="store_true", help="fold case and accents (default: cased)")

    sub = add(commands.prepare, "tokenize text into a corpus of Arrow shards")
    _add_inputs(sub)
    sub.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR")
    sub.add_argument(
        "--held-out",
        type=float,
        default=HELD_OUT_SHARE,
        metavar="SHARE",
        help="of the documents (default: %(default)s)",
    )
    sub.add_argument("--sentences", action="store_true", help="mark sentences, for data.pair_task=nsp or sop")
    sub.add_argument("--chinese-words", action="store_true", help="mark Chinese words, for data.masking=word or span")
    sub.add_argument("--workers", type=_positive, metavar="N", help="default: one for each core")
    _add_share(sub)

    sub = add(commands.propose_terms, "list the terms of a text that a tokenizer splits badly")
    _add_inputs(sub, out="FILE")
    sub.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR")
    sub.add_argument("--top", type=_positive, default=500, metavar="N", help="most terms (default: %(default)s)")
    sub.add_argument("--min-uses", type=_positive, default=20, metavar="N", help="default: %(default)s")

    sub = add(commands.add_terms, "add a list of terms to a tokenizer, and count the tokens saved on a text")
    _add_inputs(sub)
    sub.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR")
    sub.add_argument("--terms", type=Path, required=True, metavar="FILE", help="one on each line, in UTF-8")

    sub = add(commands.inspect, "describe a corpus, say where a run stands, or show the rows of a step")
    sub.add_argument("path", type=Path, metavar="CORPUS_OR_RUN")
    sub.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="for a corpus; default: base")
    sub.add_argument("--step", type=_positive, metavar="N", help="show the rows that this step trains on")
    sub.add_argument("--rows", type=_positive, default=4, metavar="N", help="how many of them (default: %(default)s)")
    sub.add_argument("--json", action="store_true")

    sub = add(commands.pretrain, "pretrain on every visible GPU or the CPU; the same command resumes")
    sub.add_argument("recipe", metavar="RECIPE", help=f"{', '.join(shipped_recipes())} or a YAML file")
    sub.add_argument("overrides", nargs="*", metavar="section.key=value")
    _add_training_options(sub)

    sub = add(commands.doctor, "check the installation, and a run before it is queued")
    sub.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="default: base")
    sub.add_argument("--gpu", type=str.lower, choices=GPUS, help="the kind that the job will get, on a login node")
    sub.add_argument("--gpus", type=_positive, metavar="N", help="how many it will get (default: those here, or 8)")
    _add_training_options(sub)

    sub = add(commands.slurm, "write the Slurm scripts, set up for this installation")
    sub.add_argument("--out", type=Path, default=Path("slurm"), metavar="DIR", help="default: %(default)s")

    sub = add(commands.export, "write a run's model, or a LoRA model merged, as a transformers folder")
    _add_backbone(sub)
    sub.add_argument("run", type=Path, metavar="RUN")
    sub.add_argument("--step", type=int, metavar="N", help="default: the newest checkpoint")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")

    model_help = "RUN[@STEP], a transformers folder or a Hub name"
    sub = add(commands.fill_mask, "show a model's guesses for each [MASK]")
    sub.add_argument("model", metavar="MODEL", help=model_help)
    sub.add_argument("text", metavar="TEXT")
    sub.add_argument("--top", type=_positive, default=5, metavar="N", help="default: %(default)s")

    sub = add(commands.evaluate, "score a task's model on a labelled file, or any other on a corpus or text")
    sub.add_argument("model", metavar="MODEL", help=model_help)
    _add_settings(sub, ReadingSettings())
    _add_backbone(sub)
    sub.add_argument("--report", type=Path, metavar="DIR", help="write per-class scores, plots and the worst errors")
    sub.add_argument("--data", dest="inputs", nargs=1, required=True, metavar="CORPUS_OR_FILE")
    sub.add_argument("--seq-len", type=_positive, metavar="N", help="default: as pretrained here, or else 128")
    sub.add_argument(
        "--rows", type=_positive, default=HELD_OUT_ROWS, metavar="N", help="most rows to sample (default: %(default)s)"
    )
    sub.add_argument("--json", action="store_true")
    _add_text_options(sub)

    sub = add(commands.finetune, "train a model for a task; the same command resumes")
    sub.add_argument("model", metavar="MODEL", help=model_help)
    sub.add_argument("--train", required=True, metavar="FILE", help="CSV, TSV, JSON, Parquet, CoNLL or SQuAD")
    sub.add_argument("--dev", metavar="FILE", help="default: a share of the training rows")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    _add_settings(sub, FinetuneSettings())

    sub = add(commands.predict, "give a fine-tuned model's answer for each row of a file")
    sub.add_argument("model", metavar="MODEL")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--out", type=Path, metavar="FILE", help=".csv, .tsv or .jsonl (default: print JSON Lines)")
    sub.add_argument("--split", default="test", metavar="NAME", help="of a data set (default: %(default)s)")
    _add_backbone(sub)
    _add_settings(sub, ReadingSettings())

    sub = add(commands.glue, "fine-tune on GLUE over several seeds, and print the table")
    sub.add_argument("model", metavar="MODEL", help=model_help)
    sub.add_argument("--data", default="hf:nyu-mll/glue", metavar="DIR", help="default: %(default)s")
    sub.add_argument("--tasks", metavar="A,B", help="default: all that are there")
    sub.add_argument("--seeds", type=_positive, default=3, metavar="N", help="default: %(default)s")
    sub.add_argument("--checkpoints", action="store_true", help="compare all checkpoints of the run MODEL")
    sub.add_argument("--out", type=Path, default=Path("runs/glue"), metavar="DIR", help="default: %(default)s")
    _add_share(sub)
    _add_settings(sub, FinetuneSettings())
    return parser, subparsers.choices


def _add_inputs(parser: ArgumentParser, out: str = "DIR") -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="files, folders, patterns, or hf:OWNER/NAME[:CONFIG]"
    )
    parser.add_argument("--out", type=Path, required=True, metavar=out)
    _add_text_options(parser)
    parser.add_argument("--normalize", type=str.upper, choices=get_args(UnicodeForm), help="normalise Unicode first")
    parser.add_argument("--simplified", action="store_true", help="turn Traditional Chinese into Simplified first")


def _add_text_options(parser: ArgumentParser) -> None:
    parser.add_argument("--format", type=str.lower, choices=get_args(Format), help="default: by each file's name")
    parser.add_argument("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="default: %(default)s")
    parser.add_argument("--split", default="train", metavar="NAME", help="of a data set (default: %(default)s)")
    parser.add_argument("--skip-bad", action="store_true", help="pass over unreadable documents, and count them")
    parser.add_argument("--text-field", metavar="NAME", help="the column with the text, unless it has a usual name")
    parser.add_argument(
        "--text-unit",
        choices=get_args(TextUnit),
        default="line",
        help="one document of a text file: a line (the default), a block between blank lines, or the file",
    )


def _add_training_options(parser: ArgumentParser) -> None:
    parser.add_argument("--ranks", type=_positive, metavar="N", help="default: one for each GPU, or one on the CPU")
    parser.add_argument("--deepspeed_config", "--deepspeed-config", metavar="FILE", help="instead of ds_configs/")
    _list_settings(parser, setting_names())


def _add_settings(parser: ArgumentParser, defaults: BaseModel) -> None:
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    _list_settings(parser, names_in(defaults))


def _list_settings(parser: ArgumentParser, names: list[str]) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "settings:\n" + textwrap.indent(textwrap.fill(" ".join(names), 78), "  ")


def _add_backbone(parser: ArgumentParser) -> None:
    parser.add_argument("--backbone", metavar="NAME_OR_DIR", help="of a light method's model, if it has moved")


def _add_share(parser: ArgumentParser) -> None:
    parser.add_argument("--task", type=_task, default=(0, 1), metavar="I/N", help="do share I, from 1, of N commands")


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # codecs also knows names that are not for text
    except LookupError as error:
        raise argparse.ArgumentTypeError(f"{name} is no text encoding; try gb18030, cp1252 or utf-16") from error
    return codecs.lookup(name).name


def _task(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise argparse.ArgumentTypeError(f"{text} is not of the form I/N, with I from 1 to N")
    return int(parts[1]) - 1, int(parts[2])


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)
