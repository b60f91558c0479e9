"""Run the bertforge command with a fault on the last rank: faulty_rank.py FAULT STEPS_BEFORE_IT ARGUMENT..."""

import signal
import sys
import time

import torch

from bertforge.launcher.cli import main
from bertforge.train.engine.engine import Engine
from bertforge.train.runtime import watchdog

accumulate, steps_done = Engine.accumulate, 0


def hang():
    time.sleep(600)


def gpu_fault():
    raise torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered\nCUDA kernel errors might be ...")


def bug():
    raise KeyError("a bug")


def early_warning():
    signal.raise_signal(signal.SIGUSR1)


def faulty(engine, batch, step):
    global steps_done
    name, steps_before = sys.argv[1:3]
    if steps_done == int(steps_before):
        if name == "hang":  # the watchdog's 15 minutes now pass in seconds
            engine.ranks.sum(0)
            watchdog._stopped.wait = lambda seconds: time.sleep(seconds / 200)
        if engine.ranks.rank == engine.ranks.size - 1:
            globals()[name]()
    steps_done += 1
    return accumulate(engine, batch, step)


if __name__ == "__main__":
    Engine.accumulate = faulty
    main(sys.argv[3:])
