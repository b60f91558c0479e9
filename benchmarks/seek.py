"""How soon the last of 1,024 ranks has its batch for step 1,000,000 of a trillion tokens, and at what cost.

python benchmarks/seek.py CORPUS

The large corpus is the first shard of CORPUS under many names.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from bertforge.data.corpus import open_corpus
from bertforge.data.settings import DataSettings
from bertforge.data.stream.loader import shard_of
from bertforge.data.stream.mixture import open_mixture
from bertforge.data.stream.rows import Rows
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.progress import Progress, rows_of_step

RANKS, STEP, FURTHER_STEPS = 1_024, 1_000_000, 300


def write_large_corpus(small: Path, folder: Path, tokens: int) -> None:
    manifest = open_corpus(small).manifest
    shard = manifest.splits["train"][0]
    shards = [replace(shard, file=f"train-{n:05d}.arrow") for n in range(-(-tokens // shard.tokens))]
    for copy in shards:
        (folder / copy.file).symlink_to(small.resolve() / shard.file)
    for name in ("tokenizer", "checksums"):
        shutil.copytree(small / name, folder / name)
    large = manifest.model_copy(update={"tokens": len(shards) * shard.tokens, "splits": {"train": shards}})
    (folder / "manifest.json").write_text(large.model_dump_json(indent=1))


def seek(folder: Path) -> dict[str, float]:
    process, settings = psutil.Process(), load_settings("base", [f"train.steps={2 * STEP}"])
    memory, files, start = process.memory_info().rss, process.num_fds(), time.perf_counter()
    mixture = open_mixture(folder)
    rows = Rows(mixture, "train", DataSettings(), seed=0)
    found = {"shards": len(mixture.first.manifest.splits["train"]), "mb_after_imports": memory / 1e6}
    for step in range(STEP, STEP + FURTHER_STEPS):
        rows.batch(shard_of(rows_of_step(step, settings.schedules, Progress(), []), RANKS - 1, RANKS))
        if step == STEP:
            found |= {"seconds": time.perf_counter() - start, "mb_more": (process.memory_info().rss - memory) / 1e6}
    return found | {"more_open_files_in_the_end": process.num_fds() - files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--as-it-is", action="store_true", help="seek in CORPUS itself")
    parser.add_argument("--tokens", type=float, default=1e12)
    args = parser.parse_args()
    if args.as_it_is:
        print(json.dumps({name: round(value, 2) for name, value in seek(args.corpus).items()}))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_large_corpus(args.corpus, Path(folder), int(args.tokens))
        subprocess.run([sys.executable, __file__, folder, "--as-it-is"], check=True)  # with nothing in memory yet


if __name__ == "__main__":
    main()
