"""Settings and limits of the service."""

import ipaddress
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..tasks.settings import THRESHOLD

STATE = Path("serve-state")

TASK_NAME = r"[A-Za-z0-9][\w.-]{0,63}"
SHORTEST_TOKEN = 16
MAX_BODY_BYTES = 2**20
MAX_REQUEST_CHARACTERS = 100_000
MAX_REQUEST_TEXTS = 256
MAX_OPEN_REQUESTS = 512
MAX_OPEN_BYTES = 32 * 2**20  # of the bodies of all open requests
MAX_TOP_K = 100
HEADER_SECONDS = BODY_SECONDS = 10
UNREAD_SECONDS = 60  # for which a client may leave a response unread
DRAIN_SECONDS = 60


@dataclass(frozen=True)
class ServeSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    state: Path = STATE
    models: Path | None = None
    threshold: float = THRESHOLD
    sample: float = 0.0
    keep_deferred: bool = False
    queue: int = 400_000  # characters
    drift_minutes: float = 60
    token: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)

    @property
    def models_folder(self) -> Path:
        return self.models or self.state / "models"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def counted_characters(text: str | None) -> int:
    """Many tokenizers apply NFKC, which turns one character into as many as 18. Half of that length counts too."""
    if not text or text.isascii() or len(text) > MAX_REQUEST_CHARACTERS:
        return len(text or "")
    # One character at a time, since sorting a long run of accents takes quadratic time.
    expanded = sum(count * len(unicodedata.normalize("NFKC", character)) for character, count in Counter(text).items())
    return max(len(text), expanded // 2)
