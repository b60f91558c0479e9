"""Start the rank processes, join them into a process group, and shut them down."""

import logging
import os
import re
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import NoReturn

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException, spawn

from ...common.console import ignore_output_errors, warn
from ...common.devices import claim_device, gpu_count, keep_freed_memory
from ...common.errors import UserError
from ...common.signals import STOP_SIGNALS, stop_requested, watch_signals, watching_signals
from ...common.workers import hidden_main_module
from ..settings import STALL_MINUTES
from . import watchdog
from .failure import report_failure
from .hardware import OUT_OF_MEMORY_ADVICE
from .ranks import Ranks
from .srun import require_no_idle_gpus

RankWork = Callable[[Ranks], object]


def launch(work: RankWork, count: int | None, stall_minutes: float) -> NoReturn:
    """Run `work` on `count` ranks, by default one for each GPU, and exit. This process may be a rank itself."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # srun or torchrun started this process as a rank
        _run_rank(work, "env://", stall_minutes)
    if _rank_count(count) == 1:
        run_local_rank(0, work, 1, None, stall_minutes)
    sys.exit(spawn_ranks(work, count, stall_minutes))


def _rank_count(asked: int | None) -> int:
    gpus = gpu_count()
    if asked and 0 < gpus < asked:
        raise UserError(f"--ranks {asked} is more than the {gpus} visible GPUs. Each rank needs its own.")
    return asked or max(gpus, 1)


def run_local_rank(
    rank: int, work: RankWork, count: int, init_method: str | None, stall_minutes: float = STALL_MINUTES
) -> NoReturn:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    _run_rank(work, init_method, stall_minutes)


def spawn_ranks(work: RankWork, count: int | None, stall_minutes: float) -> int:
    """Run `work` in child processes, forward any stop signal to them, and return their exit status."""
    count, forwarded = _rank_count(count), False
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, watching_signals():  # a file rendezvous needs no free port
        # The ranks inherit the blocked signals and unblock them once they have handlers, so no early signal is lost.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        with hidden_main_module():
            ranks = spawn(run_local_rank, (work, count, f"file://{folder}/store", stall_minutes), count, join=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        try:
            while not ranks.join(timeout=0.1):
                if stop_requested() and not forwarded:
                    ranks.processes[0].terminate()  # a signal to one rank stops them all
                    forwarded = True
        except ProcessExitedException as error:
            if error.signal_name and not stop_requested():
                warn(f"Error: rank {error.error_index} was killed by {error.signal_name}. The same command resumes.")
            return 1
    return 0


def _run_rank(work: RankWork, init_method: str | None, stall_minutes: float) -> NoReturn:
    rank, status = int(os.environ["RANK"]), 1
    watch_signals()
    ignore_output_errors()
    watchdog.start(rank, stall_minutes)
    try:
        work(_join_group(rank, init_method, stall_minutes))
        status = 0
    except torch.OutOfMemoryError as error:
        report_failure(UserError(f"{'. '.join(str(error).split('. ')[:2])}. {OUT_OF_MEMORY_ADVICE}"))
    except Exception as error:
        if not _is_lost_contact(error):
            report_failure(error)
        elif rank == 0:
            warn("Error: lost contact with another rank, which died or failed. The same command resumes.")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # an orderly exit would wait for ranks that may be gone


def _is_lost_contact(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and bool(re.search("(closed|reset) by peer|Broken pipe", str(error)))


def _join_group(rank: int, init_method: str | None, stall_minutes: float) -> Ranks:
    size, gpus = int(os.environ["WORLD_SIZE"]), gpu_count()
    device = claim_device(int(os.environ.setdefault("LOCAL_RANK", "0")), gpus)
    os.environ["DS_ACCELERATOR"] = device.type
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch|deepspeed")
    dist.init_process_group(
        "nccl" if gpus else "gloo",
        init_method=init_method,
        store=None if init_method else dist.HashStore(),  # type: ignore[attr-defined]
        rank=rank,
        world_size=size,
        device_id=device if gpus else None,
        timeout=watchdog.collective_timeout(stall_minutes),
    )
    hosts = tuple(Ranks(rank, size, device, ()).gather(socket.gethostname()))
    local_ranks = hosts.count(hosts[rank])
    require_no_idle_gpus(local_ranks, gpus)
    if not gpus:
        keep_freed_memory()
    if not gpus and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_ranks))
    return Ranks(rank, size, device, hosts)
