"""A signal only sets a flag. The training loop then saves and stops at the end of the step."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

# These ask a rank to save and stop, and its loader workers ignore them.
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)

_asked = False


def watch_signals() -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _ask)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


@contextmanager
def watching_signals() -> Iterator[None]:
    """Watch for the length of a block, and then give the process its own handlers back."""
    global _asked
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    watch_signals()
    try:
        yield
    finally:
        _asked = False
        for number, handler in handlers.items():
            signal.signal(number, handler)


def release_signals() -> None:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is _ask:
            signal.signal(number, signal.SIG_DFL)


def stop_asked() -> bool:
    return _asked


def _ask(number: int, frame: FrameType | None) -> None:
    global _asked
    if number == signal.SIGINT and not _asked and os.environ.get("RANK") == "0":
        with suppress(OSError):
            os.write(2, b"\nSaving at the end of this step. Ctrl-\\ quits without saving.\n")
    _asked = True
