"""`bertforge prepare` against the bare `tokenizers` batch encoder and `datasets.map`, on the same text and cores.

python benchmarks/prepare_speed.py INPUT... --tokenizer NAME_OR_DIR [--megabytes 60 600] [--extra NAME...]
"""

import argparse
import json
import os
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
    """Distinct documents, recombined from the inputs' paragraphs. Returns the bytes of their text."""
    source, rng, size = Source(tuple(inputs)), random.Random(0), 0
    documents = read_documents(find_inputs(source), source, ReadCounts())
    paragraphs = sorted({line.strip() for text in documents for line in text.splitlines() if line.strip()})
    with path.open("w", encoding="utf-8") as file:
        while size < megabytes * 10**6:
            text = "\n".join(rng.sample(paragraphs, rng.randint(4, 12)))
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


DATASETS_MAP = """
import sys, datasets, transformers
path, name, cache, cores = sys.argv[1:]
datasets.disable_progress_bars()
transformers.logging.set_verbosity_error()
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
only_ids = dict(add_special_tokens=False, return_attention_mask=False, return_token_type_ids=False)
rows = datasets.Dataset.from_json(path, cache_dir=cache)
rows.map(lambda rows: tokenizer(rows["text"], **only_ids), batched=True, remove_columns="text", num_proc=int(cores))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[60, 600], help="the peers run on the last")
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
                if manifest.dropped.duplicate:
                    sys.exit("The input has too few paragraphs for distinct documents.")
                stored = sum(shard.bytes for shards in manifest.splits.values() for shard in shards) / manifest.tokens
                name = " ".join(["prepare", *options])
                print(f"| `{name}` | {megabytes} | {size / seconds:.2f} | {memory:.2f} | {stored:.2f} |", flush=True)
            if megabytes == args.megabytes[-1]:
                print(f"| `encode_batch_fast` | {megabytes} | {size / bare_seconds(text, args.tokenizer):.2f} | | |")
                cores = len(os.sched_getaffinity(0))
                seconds, memory = measured([sys.executable, "-c", DATASETS_MAP, text, args.tokenizer, scratch, cores])
                print(f"| `datasets.map` | {megabytes} | {size / seconds:.2f} | {memory:.2f} | |")


if __name__ == "__main__":
    main()
