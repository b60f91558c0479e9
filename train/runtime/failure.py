"""Report an error once, even if many ranks raise it."""

import os
import time
import traceback

from ...common.console import warn
from ...common.errors import UserError
from ...common.signals import release_signals
from . import reports

LEADER_HEAD_START_SECONDS = 10


def report_failure(error: Exception) -> None:
    """Print the error. Most errors hit every rank, so the others wait: rank 0's exit ends them before they print."""
    reports.error()
    if rank := int(os.environ.get("RANK", 0)):
        release_signals()
        time.sleep(LEADER_HEAD_START_SECONDS)
    if isinstance(error, UserError | OSError):
        warn(f"Error{f' on rank {rank}' if rank else ''}: {error}")
    else:
        traceback.print_exception(error)
