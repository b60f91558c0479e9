"""The one exception that reaches the user as a message rather than as a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


def suggestion(typed: str, choices: Iterable[str], similarity: float = 0.7) -> str:
    """Return a "Did you mean ...?" sentence to append to an error, or "" if no choice is close."""
    close = difflib.get_close_matches(typed, list(choices), n=1, cutoff=similarity)
    return f" Did you mean {close[0]}?" if close else ""
