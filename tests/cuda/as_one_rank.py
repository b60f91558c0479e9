"""as_one_rank.py RANKS STEPS REPORT COMMAND...: run a bertforge command with the stand-in device preloaded.

The process is rank 0 of RANKS, eight per node, and the other ranks echo its values. REPORT receives JSON: the device's
events per step and in total, the peak memory, and the compiler's counters. Unless STEPS is 0, it exits after that many.
"""

import ctypes
import json
import os
import socket
import sys
from collections import Counter
from pathlib import Path

import torch
import torch._inductor.config
import torch.distributed as dist
import torch.utils.cpp_extension

from bertforge.launcher.cli import main

RANKS, STEPS, REPORT = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])

device = ctypes.CDLL(None)
device.take_counts.restype = ctypes.c_char_p
report = {"all": Counter(), "steps": [], "graphs": []}


def take_events():
    lines = (line.split(" ", 1) for line in device.take_counts().decode().splitlines())
    events = Counter({event: int(count) for count, event in lines})
    report["all"] += events
    return events


def write_report():
    take_events()
    REPORT.write_text(json.dumps(report))


def answer_for_all(values, value):
    is_host = value == socket.gethostname()
    values[:] = [f"node{rank // 8}" if is_host else value for rank in range(RANKS)]


def join_alone(backend, join=dist.init_process_group, **options):
    join(backend, **options | {"init_method": None, "store": dist.HashStore()})
    watch_the_steps()


def watch_the_steps():
    from bertforge.train.engine.engine import Engine

    accumulate = Engine.accumulate
    torch._inductor.config.triton.autotune_pointwise = False  # timing many versions of a kernel means nothing here

    def watched(engine, batch, step):
        events, counters = take_events(), torch._dynamo.utils.counters
        if report["graphs"]:  # these are the events of the previous step
            report["steps"].append(events)
        else:
            report["first_peak"] = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            # bertforge would run an unrehearsed shape in eager mode, which would hide it from the test.
            torch.compiler.set_stance("fail_on_recompile")
        report["graphs"].append(counters["stats"]["unique_graphs"])
        report.update(graph_breaks=list(counters["graph_break"]), micro_batch=engine.micro_batch)
        report["peak"] = torch.cuda.max_memory_allocated()
        write_report()
        if STEPS and len(report["steps"]) == STEPS:
            os._exit(0)
        return accumulate(engine, batch, step)

    Engine.accumulate = watched


if __name__ == "__main__":
    torch.utils.cpp_extension.CUDA_HOME = None  # as on a compute node, which has no nvcc
    if sys.argv[4] in ("pretrain", "doctor"):
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(RANKS))
    dist.init_process_group, dist.all_gather_object = join_alone, answer_for_all
    dist.broadcast_object_list = lambda values: None
    try:
        main(sys.argv[4:])
    finally:
        write_report()
