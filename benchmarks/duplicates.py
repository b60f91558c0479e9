"""The time for each document of the search for duplicates, at two sizes of corpus. A tenth are copies.

python benchmarks/duplicates.py [--millions 5 50]
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bertforge.common.hashing import scramble
from bertforge.data.prepare.duplicates import mark_duplicates

PART_DOCUMENTS = 100_000  # about as many short documents as a part has


def digests(documents: int) -> Iterator[np.ndarray]:
    for start in range(0, documents, PART_DOCUMENTS):
        first = scramble(
            np.arange(start, min(start + PART_DOCUMENTS, documents), dtype=np.uint64) % (documents * 9 // 10)
        )
        yield np.column_stack((first, scramble(first)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[5, 50])
    print("| Documents | Nanoseconds each | Peak MB |\n|---|---|---|")
    for documents in (int(millions * 10**6) for millions in parser.parse_args().millions):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            marks = mark_duplicates(digests(documents), documents, Path(scratch))
            seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        probes = np.arange(0, documents, 997)
        if (marks.among(probes) != (probes >= documents * 9 // 10)).any():
            sys.exit("The wrong documents were marked.")
        print(f"| {documents:,} | {seconds / documents * 1e9:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
