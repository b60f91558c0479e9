"""Stop signals only set a flag. The training loop reads it, then saves and stops at the end of the step."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

# These signals ask a rank to save and stop. Its data loader workers ignore them.
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)

_stop_requested = False


def watch_signals() -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, _request_stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


@contextmanager
def watching_signals() -> Iterator[None]:
    """Handle stop signals for the duration of a block, then restore the previous handlers."""
    global _stop_requested
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    watch_signals()
    try:
        yield
    finally:
        _stop_requested = False
        for number, handler in handlers.items():
            signal.signal(number, handler)


def release_signals() -> None:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is _request_stop:
            signal.signal(number, signal.SIG_DFL)


def stop_requested() -> bool:
    return _stop_requested


def _request_stop(number: int, frame: FrameType | None) -> None:
    global _stop_requested
    if number == signal.SIGINT and not _stop_requested and os.environ.get("RANK") == "0":
        with suppress(OSError):
            os.write(2, b"\nSaving at the end of this step. Ctrl-\\ quits without saving.\n")
    _stop_requested = True
