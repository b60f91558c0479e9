"""The one exception that reaches the user as a message rather than as a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can mend. The message names the cause and the way out."""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = difflib.get_close_matches(typed, list(choices), n=1, cutoff=0.7)
    return f" Did you mean {close[0]}?" if close else ""
