"""What the worker processes of `prepare` and of the loader share."""

import multiprocessing
import os
import threading


def end_with_the_parent() -> None:
    """A worker whose parent is killed would else wait for it for ever."""
    threading.Thread(target=_exit_after_the_parent, daemon=True).start()


def _exit_after_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
