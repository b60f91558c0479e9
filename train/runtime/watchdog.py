"""End a rank that makes no progress, with its stack: a hung job would burn its allocation unseen."""

import faulthandler
import os
import socket
import sys
import threading
import time
import traceback
from datetime import timedelta

_TICK_SECONDS = 0.5
_LINGER_SECONDS = 3  # the first exit ends the job, and the other ranks have stacks to show

_progressed, _stopped = threading.Event(), threading.Event()


def collective_timeout(stall_minutes: float) -> timedelta:
    """Later than the watchdog, which says more."""
    return timedelta(minutes=stall_minutes + 5)


def beat() -> None:
    _progressed.set()


def start(rank: int, minutes: float) -> None:
    faulthandler.enable()  # a stack for crashes in native code, too
    threading.Thread(target=_watch, args=(rank, minutes), name="watchdog", daemon=True).start()


def stop() -> None:
    _stopped.set()


def _watch(rank: int, minutes: float) -> None:
    idle = 0.0
    while idle < minutes * 60:  # counted in ticks, so that the time a job is suspended does not count
        if _stopped.wait(_TICK_SECONDS):
            return
        idle = 0.0 if _progressed.is_set() else idle + _TICK_SECONDS
        _progressed.clear()
    stack = "".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0]))
    report = (
        f"Error: rank {rank} on {socket.gethostname()} made no progress for train.stall_minutes={minutes:g}. "
        f"The rank to look at is one that is silent, or not waiting for the others. This one is at:\n{stack}"
    )
    print(report, end="", file=sys.stderr, flush=True)
    time.sleep(_LINGER_SECONDS)
    os._exit(1)
