"""Each benchmark runs once at a trivial size, so that it cannot rot. No speed is judged."""

import csv
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, prepare
from task_support import QUICK, TOPICS, save_encoder, slot_rows, task_rows, topic_rows, write_rows

from bertforge import api
from bertforge.data.tokenizer.added_tokens import with_added_tokens

pytestmark = pytest.mark.benchmark

SHAPE = "model.layers=1 model.hidden=32 model.heads=2 model.intermediate=32 data.seq_len=32 train.precision=fp32"
TINY = f"tiny data.corpus={{corpus}} {SHAPE} train.global_batch=4 data.workers=0 eval.rows=4"
# The arguments of each script, and a pattern that its output must have.
RUNS = {
    "augmentation": ("{encoder} {slots} {slots} slot_values data.task=intent_slots --seeds=1", r"perturbed: \d"),
    "checkpointing": (f"{TINY} --rounds=1", r"`full` \| \d"),
    "corrections": ("{encoder} {rows} {rows} --out=loop --rare-classes=1", r"After wrong corrections: version"),
    "drift": ("{classifier} {rows} {rows}", r"windows of 10,000: \d+ flagged"),
    "duplicates": ("--millions 0.1 1.1", r"1,100,000 \| \d"),
    "embedding": ("{encoder} {rows} --rounds=1", r"Median: \d"),
    "loader": (f"{TINY} --tokens=1000", r"\d tokens/s"),
    "long_rows": (f"tiny {SHAPE} --lengths 64 512", r"\| 512 \| \d"),
    "methods": ("{encoder} {rows} {rows} --epochs=1 --only lora plain", r"(?s)\| lora \| \d.*\| plain \| \d"),
    "new_intents": (
        "{encoder} {topics} {topics} --out=desk --left-out=1 --embedder={encoder} " + QUICK,
        r"New intents: \d",
    ),
    "pair_oracle": ("{corpus} --model={encoder} --rows=4", r"MLM loss under our masks: \d"),
    "plain_multilabel": ("{encoder} {rows} {rows} --epochs=1", r"micro F1 \d"),
    "positions": ("{encoder} {corpus} --length=256 --rows=2", r"Random rows \| \d"),
    "precision": ("{encoder} {corpus} --batches=1", r"Stock SDPA \| \d"),
    "prepare_speed": ("{text} --tokenizer={encoder} --megabytes=1", r"`encode_batch_fast` \| 1 \| \d"),
    "scaling": ("large --gpus a100", r"256 x `a100` \| \d+%"),
    "seek": ("{corpus} --tokens=1e6", r'"seconds": \d'),
    "serving": ("{classifier} {rows} --clients=2 --seconds=1", r"bertforge \| \d+ \| [\d,]+ \| 0 \| 0"),
    "serving_memory": ("{classifier} --requests=2 --characters=500", r"texts \| {'200': 2} \| \d"),
    "slow_link": (f"data.corpus={{corpus}} {SHAPE} train.steps=4 --rounds=1", r"\| 1 \| .*\d% \|"),
    "soak": ("{corpus} --faults=7 --ranks=1", "nothing lost"),
    "speed": (f"{TINY} --steps=2 --no-compile --micro-batches=4", r"\| Trainer \| 4 \| \d"),
    "terms": (
        "{encoder} {grown} data.seq_len=32 train.global_batch=4 train.steps=1 eval.rows=4",
        r"Random rows; step 0",
    ),
    "time_to_loss": (f"{TINY} train.steps=20 --minutes=0.01 --rates=1e-3 --batch=4 --seeds=1", r"seed 0: \d"),
}
# These run inside one of the above, or have a test of their own below.
OTHERS = {"flask_peer", "load", "ours", "peer", "plain_trainer", "gpu_check", "plot"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, corpus, tokenizer, documents, text_file):
    folder = tmp_path_factory.mktemp("inputs")
    encoder = save_encoder(folder / "encoder", tokenizer, "BertForPreTraining", max_position_embeddings=128)
    with (folder / "rows.csv").open("w", newline="") as file:
        rows = (row.values() for row in task_rows("classification", 120) if row["label"] != "=plain")
        csv.writer(file).writerows([("text", "label"), *rows])
    api.finetune(encoder, folder / "rows.csv", folder / "classifier", QUICK.split())
    grown = prepare(folder / "grown", documents[:100], with_added_tokens(tokenizer, ["coroutines"])[0])
    paths = {"corpus": corpus.path, "grown": grown.path, "text": text_file, "rows": folder / "rows.csv"}
    paths |= {"slots": write_rows(folder / "slots.jsonl", slot_rows(40))}
    paths |= {"topics": write_rows(folder / "topics.jsonl", topic_rows(TOPICS, 50))}
    return paths | {"encoder": encoder, "classifier": folder / "classifier"}


def run(folder, *command):
    return subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)


def test_no_benchmark_is_left_out():
    assert {path.stem for path in (ROOT / "benchmarks").glob("*.py")} == RUNS.keys() | OTHERS


@pytest.mark.parametrize("name", RUNS)
def test_it_runs_and_reports(tmp_path, inputs, unavailable, name):
    if name == "slow_link" and (os.geteuid() or not shutil.which("srun")):
        unavailable("the slow link needs root and Slurm")
    arguments, expected = RUNS[name]
    result = run(tmp_path, ROOT / f"benchmarks/{name}.py", *arguments.format(**inputs).split())
    assert result.returncode == 0 and re.search(expected, result.stdout), result.stdout + result.stderr


def test_the_plot_in_the_manual_shows_its_tables(tmp_path):
    for folder in ("benchmarks", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    assert run(tmp_path, "benchmarks/plot.py").returncode == 0
    drawn, stored = ((root / "docs/performance.svg").read_text() for root in (tmp_path, ROOT))
    assert re.findall(">([^<]+)</text>", drawn) == re.findall(">([^<]+)</text>", stored)


def test_the_gpu_check_builds_its_corpus_and_refuses_to_run_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "finds no GPU" in run(tmp_path, ROOT / "benchmarks/gpu_check.py").stderr
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu_check

    assert (gpu_check.stand_in_corpus(tmp_path) / "manifest.json").exists()
