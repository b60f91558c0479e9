"""Run the bertforge command, and print the bytes that this node sends in steps of 1, 4 and 16 micro-batches.

With ONE_LEVEL set, the gradient exchange ignores node boundaries. INFINIBAND names a folder that replaces the kernel's.
"""

import os
from pathlib import Path

from bertforge.launcher.cli import main
from bertforge.train.engine import collectives
from bertforge.train.engine.engine import Engine
from bertforge.train.runtime import health

MICRO_BATCHES = {2: 1, 3: 4, 4: 16}  # by step

accumulate, counts = Engine.accumulate, {}


def counting(engine, batch, step):
    engine.exchange.finish()
    engine.ranks.sum(0)  # a barrier, so that everything sent in the previous step has arrived
    counts[step] = int(Path("/proc/net/dev").read_text().partition("eth0:")[2].split()[8])
    engine.ranks.sum(0)
    if step - 1 in MICRO_BATCHES:
        print(f"{MICRO_BATCHES[step - 1]} micro-batches, {counts[step] - counts[step - 1]} bytes sent")
    engine.micro_batch = len(batch.labels) // MICRO_BATCHES.get(step, 1)
    return accumulate(engine, batch, step)


if __name__ == "__main__":
    Engine.accumulate = counting
    health._INFINIBAND = Path(os.environ["INFINIBAND"])
    if "ONE_LEVEL" in os.environ:
        collectives.ranks_per_node = len
    main()
