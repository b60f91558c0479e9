"""Helpers that train small runs on real ranks and read their output."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from bertforge.api.pretraining import run_rank
from bertforge.data.corpus import Corpus, open_corpus
from bertforge.data.prepare.job import prepare_corpus
from bertforge.data.readers.documents import ReadCounts, read_documents
from bertforge.data.readers.inputs import find_inputs
from bertforge.data.settings import DataSettings, Preparation, Source
from bertforge.data.shards import ShardWriter
from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.stream.mixture import Mixture
from bertforge.data.stream.rows import Rows
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.format import WEIGHTS, list_checkpoints
from bertforge.train.runtime.launch import run_local_rank

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent
SMALL = (
    "model.layers=2 model.hidden=32 model.heads=2 model.intermediate=48 model.max_positions=64 data.seq_len=32 "
    "data.workers=0 train.steps=12 train.global_batch=7 train.micro_batch=4 train.precision=fp32 "
    "eval.every=4 eval.rows=10 log.every=1"
)

# Ranks are real processes, forked from one that has already done the imports. CUDA does not survive a fork.
START = "spawn" if os.environ.get("DS_ACCELERATOR") == "cuda" else "forkserver"
STALL_MINUTES = 15 if START == "spawn" else 2  # on a GPU, a rank compiles first
multiprocessing.set_forkserver_preload(
    [
        *("bertforge.api", "bertforge.train.job", "bertforge.hub.export", "bertforge.hub.init_from"),
        # The libraries import these on first use, which would be most of a small run's time.
        *("deepspeed.runtime.zero.muon.muon_optimizer", "deepspeed.module_inject.auto_ep_layer", "pandas"),
        *(f"transformers.models.{name}.modeling_{name}" for name in ("bert", "megatron_bert", "modernbert")),
        *("hypothesis", "pytest", "tensorboard.backend.event_processing.event_file_loader"),
    ]
)


def small_overrides(corpus, run_dir, changes=""):
    return [*SMALL.split(), f"data.corpus={corpus.path}", f"run.dir={run_dir}", *changes.split()]


def small(corpus, run_dir, changes=""):
    return load_settings("tiny", small_overrides(corpus, run_dir, changes))


class Outcome(NamedTuple):
    status: int
    output: str


def on_ranks(work, count, stall_minutes=STALL_MINUTES):
    """Run work(ranks) on `count` ranks."""
    with tempfile.TemporaryDirectory() as folder:
        log, status = Path(folder, "log"), 0
        try:
            ranks = start_processes(_rank, (work, count, folder, stall_minutes), count, join=False, start_method=START)
            while not ranks.join(grace_period=1):
                pass
        except ProcessExitedException as error:
            status = error.exit_code
        return Outcome(status, log.read_text())


def _rank(rank, work, count, folder, stall_minutes):
    log = os.open(Path(folder, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    run_local_rank(rank, work, count, f"file://{folder}/meeting", stall_minutes)


def attempt(settings, ranks=1, faults=()):
    """Run `bertforge pretrain`. Each rank first calls every function in `faults` with its Ranks."""
    return on_ranks(partial(_pretrain, settings, faults), ranks, min(STALL_MINUTES, settings.train.stall_minutes))


def _pretrain(settings, faults, ranks):
    for fault in faults:
        fault(ranks)
    run_rank(settings, ranks)


def train(settings, ranks=1, faults=()):
    outcome = attempt(settings, ranks, faults)
    assert outcome.status == 0, outcome.output
    return outcome.output


def refused(settings, ranks=1, faults=()):
    outcome = attempt(settings, ranks, faults)
    assert outcome.status == 1 and f"\n{outcome.output}".count("\nError") == 1, outcome.output
    assert "Traceback" not in outcome.output
    return outcome.output


def during_step(step, action, rank=0):
    """Return a fault that makes one rank call action() in the middle of a step."""
    return partial(_during_step, step, action, rank)


def _during_step(step, action, rank, ranks):
    from bertforge.train.engine.engine import Engine

    accumulate = Engine.accumulate

    def faulty(engine, batch, now):
        scores = accumulate(engine, batch, now)
        if (now, ranks.rank) == (step, rank):
            action()
        return scores

    Engine.accumulate = faulty


def signal_at(step, number=signal.SIGTERM, rank=0):
    return during_step(step, partial(signal.raise_signal, number), rank)


def metrics(run_dir, field="loss"):
    """Read one metric as {step: value}, and check that no step appears twice."""
    lines = [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]
    pairs = [(line["step"], line[field]) for line in lines if field in line]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def events(run_dir, tag):
    """List (step, value) for every record with this tag, using TensorBoard's own reader without purging."""
    files = sorted(Path(run_dir, "tensorboard").iterdir())
    loaded = (event for path in files for event in LegacyEventFileLoader(str(path)).Load())
    return [(event.step, value) for event in loaded for value in event.summary.value if value.tag == tag]


def checkpoints(run_dir):
    return {checkpoint.step: checkpoint for checkpoint in list_checkpoints(Path(run_dir, "checkpoints"))}


def assert_identical_runs(first, second):
    assert metrics(first) == metrics(second)
    for field in ("eval_loss", "grad_norm", "lr", "loss_scale", "tokens", "skipped_steps"):
        assert metrics(first, field) == metrics(second, field), field
    weights = [max(checkpoints(run).values()).tensors(WEIGHTS) for run in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert [step for step, _ in events(second, "train/loss")] == list(metrics(first))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def logged_steps(run_dir):
    path = Path(run_dir, "metrics.jsonl")
    return path.read_text().count('"loss"') if path.exists() else 0


def write_json_lines(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def prepare(folder, texts, tokenizer, **options):
    folder.mkdir(exist_ok=True)
    source = Source((write_json_lines(folder / "text.jsonl", texts),))
    prepare_corpus(source, tokenizer, folder / "corpus", Preparation(**options))
    return open_corpus(folder / "corpus")


def stored(corpus, split, column="input_ids"):
    """Read every document of a split with plain pyarrow."""
    tables = (pa.ipc.open_stream(corpus.path / shard.file).read_all() for shard in corpus.manifest.splits[split])
    return [tuple(values) for table in tables for values in table[column].to_pylist()]


def rows_of(corpus, seq_len, seed=0, **objective):
    return Rows(Mixture.of(corpus), "train", DataSettings(seq_len=seq_len, **objective), seed)


def unmasked(batch):
    shown = batch.input_ids.gather(1, batch.targets)
    return batch.input_ids.scatter(1, batch.targets, batch.labels.where(batch.labels != NO_LABEL, shown))


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


def numbered_corpus(folder, like, lengths, shard_tokens):
    """Build a corpus of distinct tokens, so that a lost or repeated one shows. Ids from 5 up are not special."""
    writer = ShardWriter(Path(folder), "train", shard_tokens)
    documents = np.split(np.arange(5, 5 + sum(lengths), dtype=np.uint32), np.cumsum(lengths)[:-1])
    writer.add(pa.record_batch({"input_ids": pa.array(documents)}))
    vocabulary = like.manifest.tokenizer.model_copy(update={"size": 5 + sum(lengths)})
    manifest = like.manifest.model_copy(update={"tokenizer": vocabulary, "splits": {"train": writer.finish()}})
    return Corpus(Path(folder), manifest), documents


def documents_in(*inputs, read_counts=None, **options):
    source = Source(inputs, **options)
    return list(read_documents(find_inputs(source), source, ReadCounts() if read_counts is None else read_counts))
