"""Tokens a second that one loader worker delivers, packed and masked.

python benchmarks/loader.py RECIPE [section.key=value ...]
"""

import argparse
import time

from bertforge.data.stream.loader import StepStream, load
from bertforge.data.stream.mixture import open_mixture
from bertforge.data.stream.rows import Rows
from bertforge.recipes.loader import load_settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--tokens", type=int, default=20_000_000)
    args = parser.parse_args()
    settings = load_settings(args.recipe, args.overrides)
    data, size = settings.data, settings.train.global_batch
    rows = Rows(open_mixture(data.corpus), "train", data, seed=0)
    steps = range(max(1, args.tokens // (size * data.seq_len)))
    stream = StepStream(steps, lambda step: rows.batch(range(step * size, (step + 1) * size), data.mask_rate))
    start = time.perf_counter()
    tokens = sum(int(batch.lengths.sum()) for batch in load(stream, workers=1))
    print(f"{tokens / (time.perf_counter() - start):,.0f} tokens/s, in steps of {size:,} x {data.seq_len}")


if __name__ == "__main__":
    main()
