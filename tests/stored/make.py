"""Store one of each kind of data in today's formats: python tests/stored/make.py NEW_FOLDER

Run it once for each new format version. What is stored is never made again.
"""

import json
import os
import random
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["DS_ACCELERATOR"] = "cpu"

import torch
from support import metrics, signal_at, train, write_json_lines
from task_support import write_rows

from bertforge.data.prepare.job import prepare_corpus
from bertforge.data.settings import Preparation, Source, TokenizerOptions
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.train import train_tokenizer
from bertforge.launcher.cli import main as cli
from bertforge.recipes.loader import load_settings
from bertforge.serve.registry import ServedModel
from bertforge.serve.store import Row, Store
from bertforge.tasks.examples import Example

PARTS = (
    ("The miller", "A heron", "Our neighbour", "Every traveller"),
    ("watches", "repairs", "remembers", "crosses"),
    ("the old bridge.", "a narrow boat.", "the river at night.", "中国的河。"),
)
COMMON = (
    "model.layers=2 model.hidden=8 model.heads=2 model.intermediate=8 model.max_positions=32 data.seq_len=16 "
    "data.workers=0 train.steps=8 train.global_batch=4 train.precision=fp32 optimizer.lr=0.02 eval.every=2 "
    "log.every=1 phase2.share=0.25 phase2.seq_len=32"
)
RUNS = {
    "modern": "",
    "bert": "model.arch=bert data.pair_task=nsp data.masking=word",
    "distilled": "distill.teacher=scratch/bert",
}


def store_a_classifier_and_a_correction(encoder):
    rows = [{"text": f"{who} {does}", "label": does} for who in PARTS[0] for does in PARTS[1][:2]]
    write_rows(Path("rows.jsonl"), rows)
    cli(["finetune", encoder, "--train=rows.jsonl", "--dev=rows.jsonl", "--out=scratch/classifier", "train.batch=2"])
    shutil.copytree("scratch/classifier", "classifier", ignore=shutil.ignore_patterns("report", "tensorboard"))
    served = ServedModel("verbs", "classifier", None, torch.device("cpu"))
    (prediction,) = served.predictor.predict([Example(rows[0]["text"])])
    store = Store(Path("state"), create=True)
    store.release(served.release._replace(model="classifier"))
    (name,) = store.add(
        [Row("verbs", "feedback", served.release.version, rows[0]["text"], None, prediction, "watches")]
    )
    store.review({name: "watches"}, [])


def main():
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    Path("scratch").mkdir()
    lots = random.Random(0)
    texts = [" ".join(lots.choice(part) for _ in range(5) for part in PARTS) for _ in range(40)]
    source = Source((write_json_lines(Path("scratch/text.jsonl"), texts),))
    train_tokenizer(source, Path("scratch/tokenizer"), TokenizerOptions(256))
    preparation = Preparation(0.2, sentences=True, chinese_words=True)
    prepare_corpus(source, load_tokenizer("scratch/tokenizer"), Path("corpus"), preparation)
    expected = {}
    for name, changes in RUNS.items():
        train(load_settings("tiny", f"{COMMON} {changes} run.dir={name}".split()), faults=[signal_at(3)])
        train(load_settings("tiny", f"{COMMON} {changes} run.dir=scratch/{name}".split()))
        shutil.rmtree(f"{name}/.lock")  # it names this machine
        expected[name] = {field: list(metrics(f"scratch/{name}", field).values()) for field in ("loss", "eval_loss")}
    Path("expected.json").write_text(json.dumps({"texts": texts, "runs": expected}, indent=1, ensure_ascii=False))
    store_a_classifier_and_a_correction("scratch/bert")
    shutil.rmtree("scratch")


if __name__ == "__main__":
    main()
