"""The speed that two ranks keep on a slow link, against the forecast. Needs root and Slurm, as the cluster tests do.

python benchmarks/slow_link.py data.corpus=CORPUS [section.key=value ...] [--slowness X ...] [--bertforge COMMAND]

The link is between two network namespaces. At a slowness of 1, three times the parameters, counted over both
directions, take as long to cross it as a step takes on a fast link.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from ours import resolve

from bertforge.data.corpus import open_corpus
from bertforge.model.heads import PretrainingModel
from bertforge.train.estimates.footprint import bytes_per_value
from bertforge.train.estimates.forecast import Cluster, exchange_wait

CLUSTER = Path(__file__).parent.parent / "tests/cluster.sh"
SETTINGS = (
    "model.layers=8 model.hidden=256 model.heads=4 model.intermediate=704 train.global_batch=32 train.micro_batch=16 "
    "train.steps=9 data.workers=0 eval.rows=0 log.every=1"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--slowness", type=float, nargs="+", default=[1.0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--bertforge", default=Path(sys.executable).with_name("bertforge"), help="such as another version"
    )
    args = parser.parse_args()
    settings, arguments = resolve("tiny", [*SETTINGS.split(), *args.overrides])
    with torch.device("meta"):
        model = PretrainingModel(settings.model, open_corpus(settings.data.corpus).manifest.tokenizer.size)
    weight_bytes, tokens = (
        bytes_per_value(settings.train.precision),
        settings.train.global_batch * settings.data.seq_len,
    )

    def on_both_nodes(*command: object) -> None:
        srun = ["srun", "--nodes=2", "--ntasks-per-node=1", "env", "OMP_NUM_THREADS=1", "DS_ACCELERATOR=cpu"]
        subprocess.run(["bash", CLUSTER, "run", folder, *srun, *command], check=True, stdout=subprocess.DEVNULL)

    def step_seconds() -> float:
        with tempfile.TemporaryDirectory() as run:
            on_both_nodes(args.bertforge, "pretrain", *arguments, f"run.dir={run}")
            lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()[2:])
            return tokens / statistics.median(line["tokens_per_s"] for line in lines)

    print("| Slowness | Link, MB/s | Fast step, s | Slow step, s | Speed kept | Forecast |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        subprocess.run(["bash", CLUSTER, "up", folder, "netns"], check=True)
        try:
            for slowness in args.slowness * args.rounds:
                fast = step_seconds()
                bandwidth = 1.5 * model.count_parameters() * weight_bytes / (slowness * fast)
                on_both_nodes(
                    *f"tc qdisc add dev eth0 root tbf rate {bandwidth:.0f}bps burst 256k latency 50ms".split()
                )
                slow = step_seconds()
                on_both_nodes("tc", "qdisc", "del", "dev", "eth0", "root")
                per_weight = weight_bytes * Cluster(2, bandwidth, ranks_per_node=1).seconds_per_byte()
                wait = exchange_wait(model, settings.data.mask_rate, fast / 3, 2 * fast / 3, per_weight)
                print(
                    f"| {slowness:g} | {bandwidth / 1e6:.0f} | {fast:.2f} | {slow:.2f} | {fast / slow:.0%} "
                    f"| {fast / (fast + wait):.0%} |",
                    flush=True,
                )
        finally:
            subprocess.run(["bash", CLUSTER, "down", folder], check=True)


if __name__ == "__main__":
    main()
