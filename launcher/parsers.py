"""Every command's arguments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from ..data.settings import HELD_OUT_ROWS, HELD_OUT_SHARE, VOCAB_SIZE
from ..serve.settings import ServeSettings
from ..tasks.settings import FinetuneSettings, ReadingSettings
from . import commands
from .gpus import GPUS
from .options import (
    MODEL_HELP,
    add_backbone,
    add_inputs,
    add_settings,
    add_share,
    add_text_options,
    add_training_options,
    fraction,
    positive,
    text_encoding,
)
from .recipe import shipped_recipes

Command = Callable[[Namespace], None]
Add = Callable[[Command, str], ArgumentParser]
_DEFAULT = "default: %(default)s"


def make_parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    parser = ArgumentParser(prog="bertforge", description="Pretrain BERT-size encoders on DeepSpeed ZeRO-2.")
    subparsers = parser.add_subparsers(metavar="COMMAND")

    def add(command: Command, summary: str) -> ArgumentParser:
        sub = subparsers.add_parser(command.__name__.replace("_", "-"), help=summary, description=summary)
        sub.set_defaults(command=command)
        return sub

    for group in (_pretraining, _using_a_model, _serving):
        group(add)
    return parser, subparsers.choices


def _pretraining(add: Add) -> None:
    sub = add(commands.demo, "train a tiny model on Python's own documentation")
    sub.add_argument("overrides", nargs="*", metavar="section.key=value")
    add_training_options(sub)

    sub = add(commands.tokenizer, "train a WordPiece tokenizer")
    add_inputs(sub)
    sub.add_argument("--vocab-size", type=int, default=VOCAB_SIZE, metavar="N", help=_DEFAULT)
    sub.add_argument("--lowercase", action="store_true", help="fold case and accents (default: cased)")

    sub = add(commands.prepare, "tokenize text into a corpus of Arrow shards")
    add_inputs(sub)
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
    sub.add_argument("--workers", type=positive, metavar="N", help="default: one for each core")
    add_share(sub)

    sub = add(commands.propose_terms, "list the terms of a text that a tokenizer splits badly")
    add_inputs(sub, out="FILE")
    sub.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR")
    sub.add_argument("--top", type=positive, default=500, metavar="N", help="most terms (default: %(default)s)")
    sub.add_argument("--min-uses", type=positive, default=20, metavar="N", help=_DEFAULT)

    sub = add(commands.add_terms, "add a list of terms to a tokenizer, and count the tokens saved on a text")
    add_inputs(sub)
    sub.add_argument("--tokenizer", required=True, metavar="NAME_OR_DIR")
    sub.add_argument("--terms", type=Path, required=True, metavar="FILE", help="one on each line, in UTF-8")

    sub = add(commands.inspect, "describe a corpus, say where a run stands, or show the rows of a step")
    sub.add_argument("path", type=Path, metavar="CORPUS_OR_RUN")
    sub.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="for a corpus; default: base")
    sub.add_argument("--step", type=positive, metavar="N", help="show the rows that this step trains on")
    sub.add_argument("--rows", type=positive, default=4, metavar="N", help="how many of them (default: %(default)s)")
    sub.add_argument("--json", action="store_true")

    sub = add(commands.pretrain, "pretrain on every visible GPU or the CPU; the same command resumes")
    sub.add_argument("recipe", metavar="RECIPE", help=f"{', '.join(shipped_recipes())} or a YAML file")
    sub.add_argument("overrides", nargs="*", metavar="section.key=value")
    add_training_options(sub)

    sub = add(commands.doctor, "check the installation, and a run before it is queued")
    sub.add_argument("arguments", nargs="*", metavar="[RECIPE] section.key=value", help="default: base")
    sub.add_argument("--gpu", type=str.lower, choices=GPUS, help="the kind that the job will get, on a login node")
    sub.add_argument("--gpus", type=positive, metavar="N", help="how many it will get (default: those here, or 8)")
    add_training_options(sub)

    sub = add(commands.slurm, "write the Slurm scripts, set up for this installation")
    sub.add_argument("--out", type=Path, default=Path("slurm"), metavar="DIR", help=_DEFAULT)


def _using_a_model(add: Add) -> None:
    sub = add(commands.export, "write a run's model, or a LoRA model merged, as a transformers folder")
    add_backbone(sub)
    sub.add_argument("run", type=Path, metavar="RUN")
    sub.add_argument("--step", type=int, metavar="N", help="default: the newest checkpoint")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")

    sub = add(commands.fill_mask, "show a model's guesses for each [MASK]")
    sub.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    sub.add_argument("text", metavar="TEXT")
    sub.add_argument("--top", type=positive, default=5, metavar="N", help=_DEFAULT)

    sub = add(commands.evaluate, "score a task's model on a labelled file, or any other on a corpus or text")
    sub.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_settings(sub, ReadingSettings())
    add_backbone(sub)
    sub.add_argument("--report", type=Path, metavar="DIR", help="write per-class scores, plots and the worst errors")
    sub.add_argument("--data", dest="inputs", nargs=1, required=True, metavar="CORPUS_OR_FILE")
    sub.add_argument("--seq-len", type=positive, metavar="N", help="default: as pretrained here, or else 128")
    sub.add_argument(
        "--rows", type=positive, default=HELD_OUT_ROWS, metavar="N", help="most rows to sample (default: %(default)s)"
    )
    sub.add_argument("--json", action="store_true")
    add_text_options(sub)

    sub = add(commands.finetune, "train a model for a task; the same command resumes")
    sub.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    sub.add_argument("--train", required=True, metavar="FILE", help="CSV, TSV, JSON, Parquet, CoNLL or SQuAD")
    sub.add_argument("--dev", metavar="FILE", help="default: a share of the training rows")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_backbone(sub)
    add_settings(sub, FinetuneSettings())

    sub = add(commands.predict, "give a fine-tuned model's answer for each row of a file")
    sub.add_argument("model", metavar="MODEL")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--out", type=Path, metavar="FILE", help=".csv, .tsv or .jsonl (default: print JSON Lines)")
    sub.add_argument("--split", default="test", metavar="NAME", help="of a data set (default: %(default)s)")
    add_backbone(sub)
    add_settings(sub, ReadingSettings())

    sub = add(commands.glue, "fine-tune on GLUE over several seeds, and print the table")
    sub.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    sub.add_argument("--data", default="hf:nyu-mll/glue", metavar="DIR", help=_DEFAULT)
    sub.add_argument("--tasks", metavar="A,B", help="default: all that are there")
    sub.add_argument("--seeds", type=positive, default=3, metavar="N", help=_DEFAULT)
    sub.add_argument("--checkpoints", action="store_true", help="compare all checkpoints of the run MODEL")
    sub.add_argument("--out", type=Path, default=Path("runs/glue"), metavar="DIR", help=_DEFAULT)
    add_share(sub)
    add_settings(sub, FinetuneSettings())


def _serving(add: Add) -> None:
    usual = ServeSettings()

    def add_state(sub: ArgumentParser, of_one_task: bool = True) -> None:
        sub.add_argument("--state", type=Path, default=usual.state, metavar="DIR", help=_DEFAULT)
        if of_one_task:
            sub.add_argument("--task", metavar="NAME", help="if the server has several")

    serve = sub = add(commands.serve, "answer HTTP requests with fine-tuned models")
    sub.add_argument("model", nargs="+", metavar="[TASK=]MODEL")
    sub.add_argument("--host", default=usual.host, help="any other than %(default)s needs BERTFORGE_TOKEN")
    sub.add_argument("--port", type=int, default=usual.port, metavar="N", help=_DEFAULT)
    sub.add_argument("--sample", type=fraction, default=0, metavar="SHARE", help="of requests to store for review")
    sub.add_argument("--queue", type=positive, default=usual.queue, metavar="CHARACTERS", help=_DEFAULT)
    sub.add_argument("--drift-minutes", type=float, default=usual.drift_minutes, metavar="N", help=_DEFAULT)
    sub.add_argument("--reset", action="store_true", help="serve these very models, and not their updates")
    add_backbone(sub)
    add_state(sub, of_one_task=False)

    sub = add(commands.review, "write a sample of the stored corrections and requests to a spreadsheet")
    sub.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    sub.add_argument("--rows", type=positive, default=500, metavar="N", help=_DEFAULT)
    add_state(sub)

    sub = add(commands.approve, "take a reviewed spreadsheet back")
    sub.add_argument("sheet", type=Path, metavar="FILE")
    sub.add_argument("--encoding", type=text_encoding, default="utf-8", metavar="NAME", help=_DEFAULT)
    add_state(sub)

    report = sub = add(commands.report, "compare confidence and accuracy on reviewed rows")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--days", type=float, default=1, metavar="N", help=_DEFAULT)
    add_state(sub)

    update = sub = add(commands.update, "learn from approved rows, and release the result if it is no worse")
    sub.add_argument("--train", required=True, metavar="FILE", help="earlier data, to mix in")
    sub.add_argument("--dev", required=True, metavar="FILE", help="held-out data, to decide on")
    add_state(sub)
    add_settings(sub, FinetuneSettings())

    for sub in (serve, report):
        sub.add_argument("--threshold", type=fraction, default=usual.threshold, help=f"to defer below; {_DEFAULT}")
    for sub in (serve, update):
        sub.add_argument("--models", type=Path, metavar="DIR", help="where new models lie (default: STATE/models)")
