"""Requests a second of `bertforge serve` and of Flask, in turn, on the same cores as their clients.

python benchmarks/serving.py MODEL FILE [--clients N] [--seconds N]    MODEL is a fully fine-tuned classifier
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from load import BERTFORGE, ask, server

WARM_UP_SECONDS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    printed = subprocess.check_output([BERTFORGE, "predict", args.model, args.file], text=True)
    expected = {row["text"]: row["label"] for row in map(json.loads, printed.splitlines())}
    texts = random.Random(0).sample(list(expected), len(expected))
    flask = [sys.executable, Path(__file__).with_name("flask_peer.py"), args.model]
    print("| | Requests/s | P95, ms | Errors | Labels unlike `predict`'s |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as state:
        servers = {
            "bertforge": [BERTFORGE, "serve", args.model, "--port=0", f"--state={state}"],
            "Flask, a thread a request": [*flask, 1],
            "Flask, one at a time on all cores": [*flask, len(os.sched_getaffinity(0))],
        }
        for name, command in servers.items():
            with server(*command) as port:
                start = time.perf_counter() + WARM_UP_SECONDS
                stop = start + args.seconds
                exchanges = ask(port, texts, args.clients, lambda stop=stop: time.perf_counter() < stop)
            answered = [one for one in exchanges if one.answer]
            timed = [one.seconds for one in answered if start <= one.ended < stop]
            unlike = sum(one.answer["label"] != expected[one.text] for one in answered)
            cells = f"{len(timed) / args.seconds:.0f} | {1e3 * np.quantile(timed, 0.95):,.0f}"
            print(f"| {name} | {cells} | {len(exchanges) - len(answered)} | {unlike} |", flush=True)


if __name__ == "__main__":
    main()
