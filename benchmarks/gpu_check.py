"""The GPU tests, on all visible GPUs, then the speed benchmark on one. Writes one JSON file.

make gpu-check [ARGS='[RECIPE] [section.key=value ...] [--out FILE] [options of speed.py]']
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import torch
from transformers import BertTokenizer

from bertforge.common.nvidia import why_torch_finds_no_gpu
from bertforge.data.prepare.job import prepare_corpus
from bertforge.data.settings import VOCAB_SIZE, Source, TokenizerOptions
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.train import train_tokenizer
from bertforge.launcher.demo_text import demo_documents
from bertforge.recipes.loader import split_arguments

ROOT = Path(__file__).parent.parent
MOST_TEST_WORKERS = 8


def run_tests(scratch: Path) -> dict[str, str]:
    """Each test's outcome."""
    report, workers = scratch / "tests.xml", min(MOST_TEST_WORKERS, len(os.sched_getaffinity(0)))
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"--numprocesses={workers}", f"--junitxml={report}"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"DS_ACCELERATOR": "cuda", "TORCHINDUCTOR_COMPILE_THREADS": "1"})
    cases = ElementTree.parse(report).iter("testcase")
    return {case.attrib["name"]: next((outcome.tag for outcome in case), "passed") for case in cases}


def stand_in_corpus(scratch: Path) -> Path:
    """The demo's text, with the vocabulary filled up to BERT's size so that the head costs what it would."""
    source = Source((scratch / "text.txt",))
    (scratch / "text.txt").write_text("\n".join(demo_documents()))
    size = train_tokenizer(source, scratch / "tokenizer", TokenizerOptions(VOCAB_SIZE)).size
    unused = {f"[unused{number}]": number for number in range(size, VOCAB_SIZE)}
    vocab = load_tokenizer(str(scratch / "tokenizer")).get_vocab() | unused
    prepare_corpus(source, BertTokenizer(vocab=vocab, do_lower_case=False), scratch / "corpus")
    return scratch / "corpus"


def run_benchmark(arguments: list[str], scratch: Path) -> object:
    recipe, rest = split_arguments(arguments) if arguments and not arguments[0].startswith("-") else (None, arguments)
    if not any(argument.startswith("data.corpus=") for argument in rest):
        rest = [f"data.corpus={stand_in_corpus(scratch)}", *rest]
    found = scratch / "speed.json"
    subprocess.run([sys.executable, ROOT / "benchmarks/speed.py", recipe or "base", *rest, f"--json={found}"])
    return json.loads(found.read_text()) if found.exists() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    args, arguments = parser.parse_known_args()
    if not torch.cuda.is_available():
        way_out = why_torch_finds_no_gpu() or "On a cluster, use: srun --gres=gpu:4 -c16 make gpu-check"
        sys.exit(f"torch {torch.__version__} finds no GPU. {way_out}")
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        tests, benchmark = run_tests(Path(scratch)), run_benchmark(arguments, Path(scratch))
    # Tests that need more GPUs, or newer ones, are skipped.
    passed = set(tests.values()) - {"skipped"} == {"passed"} and benchmark is not None
    report = {
        "passed": passed,
        "seconds": round(time.perf_counter() - start),
        "device": torch.cuda.get_device_name(),
        "gpus": torch.cuda.device_count(),
        "versions": {name: version(name) for name in ("bertforge", "torch", "deepspeed", "transformers")},
        "tests": tests,
        "benchmark": benchmark,
    }
    args.out.write_text(json.dumps(report, indent=1))
    print(f"{'Passed' if passed else 'FAILED'} in {report['seconds']} s. Wrote {args.out}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
