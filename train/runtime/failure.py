"""Report an error once, however many ranks meet it."""

import os
import time
import traceback

from ...common.console import warn
from ...common.errors import UserError
from ...common.signals import release_signals

LEADER_HEAD_START_SECONDS = 10


def report_failure(error: Exception) -> None:
    """Most faults hit every rank. The leader tells of them, and its exit ends the others' wait to do so."""
    if rank := int(os.environ.get("RANK", 0)):
        release_signals()
        time.sleep(LEADER_HEAD_START_SECONDS)
    if isinstance(error, UserError | OSError):
        warn(f"Error{f' on rank {rank}' if rank else ''}: {error}")
    else:
        traceback.print_exception(error)
