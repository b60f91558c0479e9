"""Each fine-tuning method, and a plain Trainer script, on one classification task. Times are of whole commands.

python benchmarks/methods.py MODEL TRAIN.csv TEST.csv [--epochs N] [--only NAME ...] [--keep DIR]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import get_args

from bertforge.tasks.settings import MethodName

BERTFORGE = Path(sys.executable).with_name("bertforge")
PEERS = {"plain": [], "padded": ["--pad-to=128"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[*get_args(MethodName), *PEERS])
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    args = parser.parse_args()
    print("| | Accuracy | Trained parameters | Seconds | Weights, MB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            out, start = (args.keep or Path(scratch)) / name, time.perf_counter()
            if name in PEERS:
                script = [sys.executable, Path(__file__).with_name("plain_trainer.py"), *PEERS[name]]
                subprocess.run(
                    [*script, args.model, args.train, args.test, out, str(args.epochs)], check=True, stdout=sys.stderr
                )
            else:
                # The test file is only scored: the last epoch is kept, as in the plain script.
                files = ["--train", args.train, "--dev", args.test, "--out", out]
                settings = [f"method.name={name}", f"train.epochs={args.epochs}", "train.keep=last"]
                subprocess.run([BERTFORGE, "finetune", args.model, *files, *settings], check=True, stdout=sys.stderr)
            seconds, found = time.perf_counter() - start, json.loads((out / "report/scores.json").read_bytes())
            size = sum(path.stat().st_size for path in out.glob("*.safetensors")) / 1e6
            print(
                f"| {name} | {found['accuracy']:.1%} | {found['trained_parameters']:,} | {seconds:.0f} | {size:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
