"""SIGKILL a run over and over, then compare it with one that was left alone.

python benchmarks/soak.py CORPUS [--kills 100] [--ranks 2]
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bertforge.common.files import PARTIAL
from bertforge.train.checkpoint.format import list_checkpoints
from bertforge.train.checkpoint.run_dir import RunDir

STEPS_PER_KILL = 10
SETTINGS = (
    "model.layers=2 model.hidden=64 model.intermediate=128 model.dropout=0.1 data.seq_len=32 train.global_batch=8 "
    "train.micro_batch=2 checkpoint.every=3 checkpoint.keep=1 eval.every=5 eval.rows=8 log.every=1"
)
MOMENTS = {"start-up": 1, "training": 5, "save": 4}
REPEATABLE = ("step", "loss", "lr", "grad_norm", "tokens", "eval_loss")


def kill_once(command: list[str], run: RunDir, log: Path, rng: random.Random) -> str:
    """Returns the moment that it hit."""
    (moment,) = rng.choices(list(MOMENTS), list(MOMENTS.values()))
    old_locks = set(run.path.glob(".lock/*"))
    with log.open("w") as output:
        job = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

    def wait_for(condition: Callable[[], object]) -> None:
        while not condition():
            require(job.poll() is None, f"The run ended before it was killed:\n{log.read_text()}")
            time.sleep(0.001)

    def saving() -> bool:
        return any(run.checkpoints.glob(f"{PARTIAL}*"))

    if moment == "start-up":
        wait_for(lambda: set(run.path.glob(".lock/*")) - old_locks)  # before that, it has touched nothing
        time.sleep(rng.uniform(0, 0.3))
    else:
        wait_for(lambda: "Watch" in log.read_text())
        time.sleep(rng.uniform(0, 0.8 if moment == "training" else 0.3))
    if moment == "save":
        wait_for(saving)
        time.sleep(rng.uniform(0, 0.02))
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    return "start-up" if "step " not in log.read_text().partition("Watch")[2] else "save" if saving() else "training"


def check_nothing_lost(run: RunDir, log: Path, reached: int) -> int:
    reached = max([reached, *map(int, re.findall(r"step (\d+): saved", log.read_text()))])
    checkpoints = list_checkpoints(run.checkpoints)
    require(not any(checkpoint.damage() for checkpoint in checkpoints), "A checkpoint is damaged.")
    newest = checkpoints[-1].step if checkpoints else 0
    require(newest >= reached, f"Step {reached} had been saved, and the newest checkpoint is of step {newest}.")
    return newest


def outcome(run: RunDir) -> tuple[list[list[object]], bytes]:
    lines = map(json.loads, run.metrics.read_text().splitlines())
    return [[line.get(field) for field in REPEATABLE] for line in lines], (
        run.export / "model.safetensors"
    ).read_bytes()


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ["DS_ACCELERATOR"] = "cpu"  # GPUs do not repeat bit for bit
    rng, hits, steps, reached = random.Random(args.seed), Counter[str](), STEPS_PER_KILL * args.kills + 50, 0

    def command(run: RunDir) -> list[str]:
        where = [f"data.corpus={args.corpus}", f"run.dir={run.path}", f"train.steps={steps}"]
        program = str(Path(sys.executable).with_name("bertforge"))
        return [program, "pretrain", "tiny", f"--ranks={args.ranks}", *SETTINGS.split(), *where]

    with tempfile.TemporaryDirectory() as scratch:
        killed, whole, log = RunDir(Path(scratch, "killed")), RunDir(Path(scratch, "whole")), Path(scratch, "log")
        for kill in range(1, args.kills + 1):
            hits[moment := kill_once(command(killed), killed, log, rng)] += 1
            reached = check_nothing_lost(killed, log, reached)
            print(f"kill {kill}, in {moment}: step {reached} is safe", flush=True)
        for run in (killed, whole):
            subprocess.run(command(run), check=True, stdout=subprocess.DEVNULL)
        require(outcome(killed) == outcome(whole), "The killed run differs from the uninterrupted one.")
    print(f"{args.kills} kills {dict(hits)}: nothing lost; {steps} steps of metrics and the weights are identical.")


if __name__ == "__main__":
    main()
