"""The speed and the vectors of `embed` against those of sentence-transformers, in turns, with the models loaded.

python benchmarks/embedding.py MODEL FILE [--rounds N]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from bertforge import api
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.settings import FileSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    texts = [one.text for one in read_task(args.file, FileSettings(), labelled=False).examples]
    ours, theirs, ratios = api.load(args.model), SentenceTransformer(args.model), []
    ours.embed(texts[:64]), theirs.encode(texts[:64])
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            ours.embed_file(args.file, out := Path(scratch, "vectors.npy"))  # this also reads and writes the files
            middle, expected = time.perf_counter(), theirs.encode(texts)
            ratios.append((time.perf_counter() - middle) / (middle - start))
            difference = np.abs(np.load(out) - expected).max()
        print(f"{len(texts) / (middle - start):,.0f} texts/s, {ratios[-1]:.2f} times sentence-transformers", flush=True)
    print(f"Median: {statistics.median(ratios):.2f} times as fast. Largest difference: {difference:.1e}")


if __name__ == "__main__":
    main()
