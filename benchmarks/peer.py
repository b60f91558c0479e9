"""The transformers Trainer at its best. Started by speed.py, it prints a line of JSON for each trial."""

import argparse
import gc
import json
import statistics
import tempfile
import time
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from ours import device
from transformers import (
    AutoModelForMaskedLM,
    DataCollatorForLanguageModeling,
    PreTrainedModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from bertforge.common.devices import keep_freed_memory, peak_memory
from bertforge.data.corpus import Corpus, open_corpus
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.model.heads import PretrainingModel
from bertforge.model.to_hf import to_hf_model
from bertforge.recipes.loader import load_settings
from bertforge.train.settings import Settings

GPU_LOADER_WORKERS = 4  # the stock collator makes too few tokens for a GPU in one


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.step_ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.step_ends.append(time.perf_counter())


def full_rows(corpus: Corpus, seq_len: int, at_least: int) -> list[dict[str, np.ndarray]]:
    """Tokenized beforehand, with no padding, and so with no attention mask."""
    ids = corpus.manifest.tokenizer
    tokens = np.concatenate([corpus.reader(shard).tokens(0, shard.tokens) for shard in corpus.manifest.splits["train"]])
    rows = tokens[: len(tokens) - len(tokens) % (seq_len - 2)].reshape(-1, seq_len - 2).astype(np.int64)
    rows = np.pad(rows, ((0, 0), (1, 1)), constant_values=((0, 0), (ids.cls, ids.sep)))
    return [{"input_ids": row} for row in rows] * -(-at_least // len(rows))


def fit(model: PreTrainedModel, settings: Settings, mask_rate: float, **options: Any) -> float:
    """Train on the settings' corpus, length and precision. Returns the seconds of the median step after the first."""
    corpus, stopwatch, gpu = open_corpus(settings.data.corpus), Stopwatch(), torch.cuda.is_available()
    tokenizer = load_tokenizer(str(corpus.tokenizer_dir))
    keep_freed_memory()  # as bertforge does for itself
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            scratch,
            optim="adamw_torch_fused",
            bf16=settings.train.precision == "bf16",
            fp16=settings.train.precision == "fp16",
            use_cpu=not gpu,
            dataloader_num_workers=GPU_LOADER_WORKERS if gpu else settings.data.workers,
            dataloader_prefetch_factor=16 if gpu or settings.data.workers else None,
            dataloader_drop_last=True,
            logging_nan_inf_filter=False,  # it waits for the device after every micro-batch
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            **options,
        )
        step_rows = arguments.train_batch_size * arguments.gradient_accumulation_steps
        Trainer(
            model,
            arguments,
            data_collator=DataCollatorForLanguageModeling(tokenizer, mlm_probability=mask_rate),
            train_dataset=full_rows(corpus, settings.data.seq_len, arguments.max_steps * step_rows),
            callbacks=[stopwatch],
        ).train()
    return statistics.median(end - start for start, end in pairwise(stopwatch.step_ends))


def trial(settings: Settings, micro_batch: int, compiled: bool) -> None:
    """Report the transformers model's speed, unless it runs out of memory."""
    ids, train = open_corpus(settings.data.corpus).manifest.tokenizer, settings.train
    with device():
        weights = PretrainingModel(settings.model, ids.size).state_dict()
        config = to_hf_model(settings.model, weights, pad=ids.pad, cls=ids.cls, sep=ids.sep).config
        del weights
        config.sparse_prediction = settings.model.modern
        attention = "eager" if settings.model.arch == "preln" else "sdpa"  # MegatronBert has no other
        model = AutoModelForMaskedLM.from_config(config, attn_implementation=attention)
    try:
        seconds = fit(
            model,
            settings,
            settings.data.mask_rate,
            max_steps=train.steps,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=train.global_batch // micro_batch,
            learning_rate=settings.optimizer.lr,
            torch_compile=compiled,
        )
    except torch.OutOfMemoryError:
        return
    speed = train.global_batch * settings.data.seq_len / seconds
    name = "Trainer, compiled" if compiled else "Trainer"
    found = {"name": name, "micro_batch": micro_batch, "tokens_per_s": speed, "memory_gb": peak_memory(device()) / 1e9}
    print(json.dumps(found), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--micro-batches", type=int, nargs="+", required=True)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    settings = load_settings(args.recipe, args.overrides)
    for micro_batch in sorted(args.micro_batches):  # so that the peak memory so far is this trial's
        trial(settings, micro_batch, args.compile)
        gc.collect()
        torch.compiler.reset()


if __name__ == "__main__":
    main()
