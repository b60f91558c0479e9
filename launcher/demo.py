"""The whole path in small: text, tokenizer, shards, pretraining, export, predictions."""

import shutil
import sys
from pathlib import Path

from ..data.files import replace_text
from ..data.settings import Preparation, Source
from ..train.display import say
from ..train.ranks import Ranks
from ..train.run_dir import RunDir
from ..train.settings import Settings
from .pretrain import pretrain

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
_VOCAB_SIZE = 3_000
_PROMPTS = [
    "Return True if the file [MASK] a directory.",
    "Raise an exception if [MASK] argument is not a string.",
    "Return a list [MASK] all the names in the module.",
]


def demo(settings: Settings, ranks: Ranks) -> None:
    ranks.from_leader(_prepare)
    if not pretrain(settings, ranks) or not ranks.is_leader:
        return
    from .masked import print_filled_masks

    run = RunDir(settings.run.dir)
    print()
    print_filled_masks(str(run.export), _PROMPTS, top=4)
    activate = "" if shutil.which("bertforge") else f"  source {Path(sys.prefix, 'bin', 'activate')}\n"
    say(
        f"\nSee the curves:\n{activate}"
        f"  tensorboard --logdir {run.tensorboard}\n"
        "Go on with your own text:\n"
        "  bertforge tokenizer my_text.txt --out tokenizer\n"
        "  bertforge prepare my_text.txt --tokenizer tokenizer --out corpus\n"
        "  bertforge pretrain tiny data.corpus=corpus    # or base, or large"
    )


def _prepare() -> None:
    if (FOLDER / "corpus").exists():
        return
    from .corpora import make_corpus, make_tokenizer
    from .demo_text import demo_documents

    say("Demo: pretraining a tiny encoder on Python's own help topics and docstrings.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    source = Source((FOLDER / "text.txt",))
    replace_text(FOLDER / "text.txt", "\n".join(demo_documents()))
    if not (FOLDER / "tokenizer").exists():
        make_tokenizer(source, FOLDER / "tokenizer", _VOCAB_SIZE)
    make_corpus(source, str(FOLDER / "tokenizer"), FOLDER / "corpus", Preparation(held_out_share=0.02))
