"""Start the rank processes, join them into a process group, and shut them down."""

import logging
import os
import signal
import socket
import sys
import tempfile
import traceback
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
from . import reports, srun, watchdog
from .failure import report_failure
from .faults import NodeFault, is_fault, is_lost_contact
from .hardware import OUT_OF_MEMORY_ADVICE
from .ranks import Ranks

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
                killed = f"rank {error.error_index} on {reports.node_name()} was killed by {error.signal_name}"
                reports.fault(killed)
                warn(f"Error: {killed}. The same command resumes.")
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
    except Exception as error:
        _report(error, rank)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # an orderly exit would wait for ranks that may be gone


def _report(error: Exception, rank: int) -> None:
    if isinstance(error, torch.OutOfMemoryError):
        report_failure(UserError(f"{'. '.join(str(error).split('. ')[:2])}. {OUT_OF_MEMORY_ADVICE}"))
    elif is_lost_contact(error):
        reports.write("lost-contact")
        if rank == 0:
            warn("Error: lost contact with another rank, which died or failed. The same command resumes.")
    elif is_fault(error):
        summary = str(error).strip().partition("\n")[0].rstrip(".")
        fault = f"rank {rank} on {reports.node_name()} failed with {summary}"
        reports.fault(fault)
        warn(f"{''.join(traceback.format_exception(error))}Error: {fault}. The same command resumes.")
    else:
        if isinstance(error, NodeFault):
            reports.fault(str(error).partition(". ")[0])  # the first report counts, so this is no final error
        report_failure(error)


def _claim_device(rank: int) -> tuple[torch.device, int]:
    """Return this rank's device, and the number of GPUs of its node."""
    try:
        gpus = gpu_count()
        return claim_device(int(os.environ.setdefault("LOCAL_RANK", "0")), gpus), gpus
    except UserError as error:
        if not srun.restarts():
            raise
        # The same job has run before, so the node is at fault rather than the installation or the request.
        raise NodeFault(f"The GPU of rank {rank} on {reports.node_name()} is not usable. {error}") from error


def _join_group(rank: int, init_method: str | None, stall_minutes: float) -> Ranks:
    size = int(os.environ["WORLD_SIZE"])
    device, gpus = _claim_device(rank)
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
    srun.require_no_idle_gpus(local_ranks, gpus)
    if not gpus:
        keep_freed_memory()
    if not gpus and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_ranks))
    return Ranks(rank, size, device, hosts)
