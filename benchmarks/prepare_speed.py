"""`bertforge prepare` against the bare `tokenizers` batch encoder, on the same text and cores.

python benchmarks/prepare_speed.py INPUT... --tokenizer NAME_OR_DIR [--megabytes 60 600] [--extra NAME...]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil

from bertforge.data.corpus import open_corpus
from bertforge.data.readers.documents import ReadCounts, read_documents
from bertforge.data.readers.inputs import find_inputs
from bertforge.data.settings import Source
from bertforge.data.tokenizer.load import load_tokenizer

BATCH_DOCUMENTS = 1_000


def write_text(inputs: list[str], path: Path, megabytes: int) -> int:
    """Write text that does not repeat, spliced from a few words at a time. Return its size in bytes."""
    source, rng, size = Source(tuple(inputs)), random.Random(0), 0
    original = "\n".join(read_documents(find_inputs(source), source, ReadCounts()))

    def at_a_space(index: int) -> int:
        """One cut in ten falls inside a word, so that new words keep coming, as they do in real text."""
        return index if rng.random() < 0.1 else max(index, original.find(" ", index, index + 15))

    with path.open("w", encoding="utf-8") as file:
        while size < megabytes * 10**6:
            starts = (at_a_space(int(rng.random() * len(original))) for _ in range(rng.randint(20, 200)))
            text = "".join(original[start : at_a_space(start + 30)] for start in starts)
            file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
            size += len(text.encode())
    return size


def measured(command: list[object]) -> tuple[float, float]:
    """Seconds, and the peak of the memory of all its processes together, in GB."""
    start, peak = time.perf_counter(), 0
    job = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while job.poll() is None:
        try:
            peak = max(peak, sum(process.memory_info().rss for process in (job, *job.children(recursive=True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    if job.returncode:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - start, peak / 1e9


def bare_seconds(path: Path, tokenizer: str) -> float:
    """Only the calls of the encoder are timed, and their results are thrown away."""
    encoder, seconds = load_tokenizer(tokenizer).backend_tokenizer, 0.0
    encoder.no_truncation()
    with path.open(encoding="utf-8") as file:
        while texts := [json.loads(line)["text"] for line in islice(file, BATCH_DOCUMENTS)]:
            start = time.perf_counter()
            encoder.encode_batch_fast(texts, add_special_tokens=False)
            seconds += time.perf_counter() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[60, 600], help="the bare encoder runs on the last")
    parser.add_argument("--extra", nargs="+", default=[], metavar="NAME", help="sentences, chinese-words: on the first")
    args = parser.parse_args()
    print("| | MB of text | MB/s | Peak GB | Bytes a token |\n|---|---|---|---|---|")
    for megabytes in args.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            text = Path(scratch, "text.jsonl")
            size = write_text(args.inputs, text, megabytes) / 1e6
            for extra in ["", *(args.extra if megabytes == args.megabytes[0] else [])]:
                out, options = Path(scratch, f"corpus{extra}"), [f"--{extra}"] if extra else []
                command = [Path(sys.executable).with_name("bertforge"), "prepare", text, "--tokenizer", args.tokenizer]
                seconds, memory = measured([*command, "--out", out, *options])
                manifest = open_corpus(out).manifest
                stored = sum(shard.bytes for shards in manifest.splits.values() for shard in shards) / manifest.tokens
                name = " ".join(["prepare", *options])
                print(f"| `{name}` | {megabytes} | {size / seconds:.2f} | {memory:.2f} | {stored:.2f} |", flush=True)
            if megabytes == args.megabytes[-1]:
                print(f"| `encode_batch_fast` | {megabytes} | {size / bare_seconds(text, args.tokenizer):.2f} | | |")


if __name__ == "__main__":
    main()
