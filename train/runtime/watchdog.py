"""Print the stack of a rank that makes no progress and end it, so that a hung job does not waste its allocation."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from datetime import timedelta

from . import reports, suspects

_TICK_SECONDS = 0.5
_LINGER_SECONDS = 3  # the first exit ends the job, so give the other ranks time to print their stacks

_progressed, _stopped = threading.Event(), threading.Event()


def collective_timeout(stall_minutes: float) -> timedelta:
    """Return a timeout longer than the watchdog's, because the watchdog's report is more useful."""
    return timedelta(minutes=stall_minutes + 5)


def heartbeat() -> None:
    _progressed.set()


def start(rank: int, minutes: float) -> None:
    faulthandler.enable()  # also print a stack for a crash in native code
    threading.Thread(target=_watch, args=(rank, minutes), name="watchdog", daemon=True).start()


def stop() -> None:
    _stopped.set()


def _watch(rank: int, minutes: float) -> None:
    idle, posted = 0.0, False
    suspects.post(rank, stalled=False)
    while idle < minutes * 60:  # counted in ticks, so that the time a job is suspended does not count
        if _stopped.wait(_TICK_SECONDS):
            return
        idle = 0.0 if _progressed.is_set() else idle + _TICK_SECONDS
        _progressed.clear()
        # Post this early, so that every rank has done so by the time the first one gives up.
        if (stalled := idle >= minutes * 30) != posted:
            suspects.post(rank, stalled)
            posted = stalled
    stack = "".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0]))
    report = (
        f"Error: rank {rank} on {reports.node_name()} made no progress for train.stall_minutes={minutes:g}. "
        f"Suspect a rank that prints no stack or is not waiting for the others. This rank is at:\n{stack}"
    )
    print(report, end="", file=sys.stderr, flush=True)
    reports.fault(suspects.describe(int(os.environ["WORLD_SIZE"])))
    time.sleep(_LINGER_SECONDS)
    os._exit(1)
