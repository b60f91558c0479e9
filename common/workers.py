"""Helpers for child processes: the ranks, and the workers of `prepare` and of the data loader."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def hidden_main_module() -> Iterator[None]:
    """Hide `__main__`, or spawned processes would rerun a caller's script that has no `if __name__` guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def end_with_the_parent() -> None:
    """Make this worker exit when its parent does. It would otherwise wait forever for a parent that was killed."""
    threading.Thread(target=_exit_after_the_parent, daemon=True).start()


def _exit_after_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
