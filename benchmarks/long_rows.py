"""Time and kept activations for each token of one row, forward and backward, as the row grows.

python benchmarks/long_rows.py RECIPE [section.key=value ...]
"""

import argparse
import time

import torch
from checkpointing import kept_bytes

from bertforge.common.devices import keep_freed_memory
from bertforge.data.settings import VOCAB_SIZE
from bertforge.data.stream.batch import Batch
from bertforge.recipes.loader import load_settings
from bertforge.train.build import new_model
from bertforge.train.objectives.cross_entropy import summed_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--lengths", type=int, nargs="+", default=[512, 2_048, 8_192])
    args = parser.parse_args()
    keep_freed_memory()
    settings = load_settings(args.recipe, args.overrides)
    model = new_model(settings, VOCAB_SIZE)
    print("| Length | ms a token | kB a token |\n|---|---|---|")
    for length in args.lengths:
        tokens = torch.randint(VOCAB_SIZE, (1, length))
        batch = Batch.of_whole_rows(tokens, tokens[:, : int(settings.data.mask_rate * length)])

        def forward(batch: Batch = batch) -> torch.Tensor:
            return summed_loss(model(*batch.inputs).tokens, batch.labels)

        kept, start = kept_bytes(forward), time.perf_counter()
        forward().backward()
        print(f"| {length:,} | {1e3 * (time.perf_counter() - start) / length:.2f} | {kept / length / 1e3:.0f} |")


if __name__ == "__main__":
    main()
