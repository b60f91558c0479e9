"""The bertforge command, printing what this node's network interface sends in steps of 1, 4 and 16 micro-batches."""

from pathlib import Path

from bertforge.launcher.cli import main
from bertforge.train.engine.engine import Engine

MICRO_BATCHES = {2: 1, 3: 4, 4: 16}  # by step

accumulate, counts = Engine.accumulate, {}


def counting(engine, batch, step):
    counts[step] = int(Path("/proc/net/dev").read_text().partition("eth0:")[2].split()[8])
    if step - 1 in MICRO_BATCHES:
        print(f"{MICRO_BATCHES[step - 1]} micro-batches, {counts[step] - counts[step - 1]} bytes sent")
    engine.micro_batch = len(batch.labels) // MICRO_BATCHES.get(step, 1)
    return accumulate(engine, batch, step)


if __name__ == "__main__":
    Engine.accumulate = counting
    main()
