"""Train a tiny model on Python's own documentation."""

import shutil
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ... import api
from ...api.pretraining import run_rank
from ...common.console import say
from ...common.files import replace_text
from ...recipes.loader import load_settings
from ...train.settings import Settings
from ..options import add_overrides, add_training_options, with_deepspeed_config
from .fill_mask import print_guesses

if TYPE_CHECKING:
    from ...train.runtime.ranks import Ranks

FOLDER = Path("runs/demo-data")
OVERRIDES = [
    f"data.corpus={FOLDER / 'corpus'}",
    "run.dir=runs/demo",
    "data.seq_len=64",
    "train.steps=500",
    "train.global_batch=32",
    "eval.every=100",
    "log.every=50",
]
_PROMPTS = [
    "Return True if the file [MASK] a directory.",
    "Raise an exception if [MASK] argument is not a string.",
    "Return a list [MASK] all the names in the module.",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser)
    add_training_options(parser)


def run(args: Namespace) -> None:
    from ...common.devices import fall_back_to_cpu
    from ...train.runtime.launch import launch

    settings = load_settings("tiny", OVERRIDES + with_deepspeed_config(args, args.overrides))
    fall_back_to_cpu()
    launch(partial(_demo, settings), args.ranks, settings.train.stall_minutes)


def _demo(settings: Settings, ranks: "Ranks") -> None:
    ranks.from_leader(_prepare)
    if not run_rank(settings, ranks) or not ranks.is_leader:
        return
    print()
    model = api.load(settings.run.dir / "export")
    for prompt in _PROMPTS:
        print_guesses(model, prompt, top=4)
    activate = "" if shutil.which("bertforge") else f"  source {Path(sys.prefix, 'bin', 'activate')}\n"
    say(
        f"\nSee the curves:\n{activate}"
        f"  tensorboard --logdir {settings.run.dir / 'tensorboard'}\n"
        "Continue with your own text:\n"
        "  bertforge tokenizer my_text.txt --out tokenizer\n"
        "  bertforge prepare my_text.txt --tokenizer tokenizer --out corpus\n"
        "  bertforge pretrain tiny data.corpus=corpus    # or base, or large"
    )


def _prepare() -> None:
    if (FOLDER / "corpus").exists():
        return
    from ..demo_text import demo_documents

    say("Demo: pretraining a tiny encoder on Python's own help topics and docstrings.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    replace_text(FOLDER / "text.txt", "\n".join(demo_documents()))
    if not (FOLDER / "tokenizer").exists():
        api.train_tokenizer(FOLDER / "text.txt", FOLDER / "tokenizer", vocab_size=3_000)
    api.prepare(FOLDER / "text.txt", FOLDER / "tokenizer", FOLDER / "corpus", held_out=0.02, workers=1)
