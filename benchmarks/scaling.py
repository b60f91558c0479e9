"""Print a recipe's predicted time and efficiency on 8 to 256 GPUs. It measures nothing.

python benchmarks/scaling.py RECIPE [section.key=value ...] [--gpus NAME ...]
"""

import argparse

from bertforge.common.gpus import GPUS, Gpu, peak_flops
from bertforge.data.settings import VOCAB_SIZE
from bertforge.recipes.loader import load_settings
from bertforge.train.estimates.footprint import choices_for_gpu
from bertforge.train.estimates.forecast import NETWORKS, Cluster, run_seconds
from bertforge.train.settings import Settings


def seconds(settings: Settings, gpu: Gpu, cluster: Cluster) -> float:
    precision, rows, _ = choices_for_gpu(gpu, cluster.ranks, settings, VOCAB_SIZE)
    return run_seconds(settings, VOCAB_SIZE, precision, cluster, peak_flops(gpu.name, precision), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=["v100", "v100-32gb", "a100", "a100-80gb"])
    args = parser.parse_args()
    settings = load_settings(args.recipe, args.overrides)
    print("| GPUs |", *(f"{network} |" for network in NETWORKS))
    print("|---" * (1 + len(NETWORKS)) + "|")
    for name in args.gpus:
        alone = seconds(settings, GPUS[name], Cluster(1))
        for ranks in (8, 16, 64, 256):
            times = (seconds(settings, GPUS[name], Cluster(ranks, bandwidth)) for bandwidth in NETWORKS.values())
            print(
                f"| {ranks} x `{name}` |", *(f"{alone / (ranks * time):.0%}, {time / 3600:.1f} h |" for time in times)
            )


if __name__ == "__main__":
    main()
