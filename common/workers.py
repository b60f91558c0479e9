"""Rules for child processes: the ranks, and the workers of `prepare` and of the data loader."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def hidden_main_module() -> Iterator[None]:
    """A spawned process would first run the caller's script again, unless that has an `if __name__` guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def end_with_the_parent() -> None:
    """Without this, a worker would wait for ever for a parent that was killed."""
    threading.Thread(target=_exit_after_the_parent, daemon=True).start()


def _exit_after_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
