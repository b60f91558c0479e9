"""What each kind of gradient checkpointing saves and costs, in the forward and backward pass of one micro-batch.

python benchmarks/checkpointing.py RECIPE [section.key=value ...] [--rows N]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import get_args

import torch
from ours import device, resolve
from torch.profiler import ProfilerActivity, profile

from bertforge.common.devices import keep_freed_memory
from bertforge.data.corpus import open_corpus
from bertforge.data.stream.mixture import Mixture
from bertforge.data.stream.rows import Rows
from bertforge.model.flash import find_sequences, supports_flash
from bertforge.model.settings import Checkpointing
from bertforge.train.build import losses_of, new_model
from bertforge.train.engine.compiling import set_compiled
from bertforge.train.runtime.hardware import DTYPES


def kept_bytes(forward: Callable[[], torch.Tensor], gpu: bool = False) -> int:
    """Allocated by the forward pass, and still held at its end."""
    if gpu:
        before, loss = torch.cuda.memory_allocated(), forward()
        kept = torch.cuda.memory_allocated() - before
    else:
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
            loss = forward()
        kept = sum(event.self_cpu_memory_usage for event in trace.events())
    loss.backward()
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rows", type=int, default=64 if device().type == "cuda" else 2)
    parser.add_argument("--rounds", type=int, default=10 if device().type == "cuda" else 3)
    args = parser.parse_args()
    settings, _ = resolve(args.recipe, args.overrides)
    corpus, gpu = open_corpus(settings.data.corpus), device().type == "cuda"
    keep_freed_memory()
    rows = Rows(Mixture.of(corpus), "train", settings.data, seed=0)
    batch = rows.batch(range(args.rows), settings.data.mask_rate)
    flash = (
        gpu
        and settings.train.flash_attention
        and supports_flash(
            torch.cuda.get_device_capability(), DTYPES[settings.train.precision], settings.model.head_size
        )
    )
    sequences, batch = find_sequences(batch.positions, device()) if flash else None, batch.to(device())
    with device():
        model = new_model(settings, corpus.manifest.tokenizer.size).to(DTYPES[settings.train.precision])
    loss = set_compiled(model, losses_of(settings), settings.train.compiles_on(device().type))["loss"]

    def forward() -> torch.Tensor:
        return loss.total(model(*batch.inputs, sequences), batch)

    def seconds() -> float:
        start = time.perf_counter()
        forward().backward()
        model.mlm.bias.grad[0].item()  # waits for the device
        return time.perf_counter() - start

    times, kept = {kind: [] for kind in get_args(Checkpointing)}, {}
    for turn in range(args.rounds + 1):
        for kind in times:
            model.encoder.gradient_checkpointing = kind
            times[kind].append(seconds())
            if turn == 0:
                kept[kind] = kept_bytes(forward, gpu)
    medians = {kind: statistics.median(found[1:]) for kind, found in times.items()}
    print("| Checkpointing | Activations, GB | Memory | Time |\n|---|---|---|---|")
    for kind in times:
        memory, cost = kept[kind] / kept["none"] - 1, medians[kind] / medians["none"] - 1
        print(f"| `{kind}` | {kept[kind] / 1e9:.2f} | {memory:+.0%} | {cost:+.1%} |")


if __name__ == "__main__":
    main()
