"""Tokens a second of bertforge and of the transformers Trainer, in turn, on one device and the same settings.

python benchmarks/speed.py RECIPE [section.key=value ...] [--micro-batches N ...] [--steps N] [--json FILE]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from ours import device, pretrain, resolve

from bertforge.common.devices import device_name
from bertforge.common.gpus import peak_flops
from bertforge.data.corpus import open_corpus
from bertforge.model.heads import PretrainingModel
from bertforge.model.settings import LOCAL_RADIUS
from bertforge.train.runtime.hardware import DTYPES
from bertforge.train.settings import Settings

PEER_TOKENS = {"cpu": (1_024, 2_048, 4_096), "cuda": (8_192, 16_384, 32_768, 65_536)}  # in a micro-batch

Trial = dict[str, Any]


def run_bertforge(arguments: list[str], steps: int) -> Trial:
    # Stopped before the last step, which would save and export.
    lines = pretrain([*arguments, f"train.steps={steps + 100}"], until=lambda line: line["step"] == steps)[1:]
    found = {field: statistics.median(line[field] for line in lines) for field in ("tokens_per_s", "data_wait")}
    return {"name": "bertforge", **found, "memory_gb": lines[-1]["memory_gb"]}


def run_trainer(arguments: list[str], steps: int, micro_batches: list[int], compiled: bool) -> list[Trial]:
    command = [sys.executable, Path(__file__).with_name("peer.py"), *arguments, f"train.steps={steps}"]
    command += ["--micro-batches", *map(str, micro_batches), *(["--compile"] if compiled else [])]
    output = subprocess.check_output(command, text=True)
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"name"')]


def ceiling(dtype: torch.dtype) -> float:
    """FLOP/s of square matrix products, sustained for half a second, at the best of three sizes."""
    best, gpu = 0.0, device().type == "cuda"
    for size in (4_096, 8_192, 16_384) if gpu else (1_024, 2_048, 3_072):
        left, right = torch.randn(2, size, size, device=device()).to(dtype)
        (left @ right.T)[0, 0].item()
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 0.5:
            (left @ right.T)[0, 0].item()
            count += 1
        best = max(best, 2 * size**3 * count / (time.perf_counter() - start))
    del left, right
    torch.cuda.empty_cache()
    return best


def token_flops(settings: Settings) -> tuple[float, float]:
    """What each really computes: ours, and the Trainer's, whose stock models skip less."""
    shape, length, rate = settings.model, settings.data.seq_len, settings.data.mask_rate
    with torch.device("meta"):
        model = PretrainingModel(shape, open_corpus(settings.data.corpus).manifest.tokenizer.size)
    sparse_prediction = (1 - rate) * 6 * shape.hidden * (shape.hidden + model.vocab_size) if shape.modern else 0
    distant_keys = 12 * shape.hidden * sum(map(shape.is_local, range(shape.layers))) * max(0, length - 2 * LOCAL_RADIUS)
    return model.training_flops(length, rate), model.training_flops(length, 1) - sparse_prediction + distant_keys


def fastest(trials: list[Trial]) -> Trial:
    if not trials:
        sys.exit("The Trainer ran out of memory. Give smaller --micro-batches.")
    return max(trials, key=lambda trial: trial["tokens_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--micro-batches", type=int, nargs="+", help="for the Trainer to try; bertforge picks its own")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--no-compile", action="store_true", help="leave out the compiled Trainer")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every trial here too")
    args = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    settings, arguments = resolve(args.recipe, args.overrides)
    batch, precision = settings.train.global_batch, settings.train.precision
    usual = {min(batch, max(1, tokens // settings.data.seq_len)) for tokens in PEER_TOKENS[device().type]}
    sizes = args.micro_batches or sorted(usual)
    if args.steps < 2 or any(batch % size for size in sizes):
        parser.error("--steps must be at least 2, and the Trainer needs --micro-batches that divide train.global_batch")

    ceilings = [ceiling(DTYPES[precision])]
    ours = run_bertforge(arguments, args.steps)
    plain = run_trainer(arguments, args.steps, sizes, compiled=False)
    best = [ours, fastest(plain)]
    if not args.no_compile:
        best.append(fastest(run_trainer(arguments, args.steps, [best[1]["micro_batch"]], compiled=True)))
    ceilings.append(ceiling(DTYPES[precision]))

    name = device_name(device())
    peak, (our_flops, their_flops) = peak_flops(name, precision), token_flops(settings)
    print(f"{name}, {precision}; ceiling {ceilings[0] / 1e9:,.0f} GFLOP/s before and {ceilings[1] / 1e9:,.0f} after")
    print(f"bertforge waited for data {ours['data_wait']:.2%} of the time\n")
    print("| | Micro-batch | Tokens/s | bertforge is | Peak GB | Of the ceiling | MFU |\n" + "|---" * 7 + "|")
    for trial in best:
        speed = trial["tokens_per_s"]
        flops = speed * (our_flops if trial is ours else their_flops)
        trial |= {"of_ceiling": flops / max(ceilings), "mfu": peak and flops / peak}
        print(
            f"| {trial['name']} | {trial.get('micro_batch', settings.train.micro_batch)} | {speed:,.0f} "
            f"| {ours['tokens_per_s'] / speed:.2f}x | {trial['memory_gb']:.1f} | {trial['of_ceiling']:.0%} "
            f"| {format(trial['mfu'], '.1%') if peak else '-'} |"
        )
    if args.json:
        found = {"device": name, "arguments": arguments, "ceilings": ceilings, "best": best, "trainer_trials": plain}
        args.json.write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
