"""List and download files at s3://, gs:// and https:// addresses, through fsspec."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec

from ...common.errors import UserError
from .records import FilePath

_REMOTE = re.compile(r"(s3|gs|gcs|https?)://", re.IGNORECASE)
_SILENT_SECONDS = 120
_VERSION_FIELDS = ("size", "ETag", "etag", "Last-Modified", "mtime")


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int | None = None
    version: str = ""

    def __str__(self) -> str:
        return without_secrets(self.url)

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.url).path) if _is_web(self.url) else self.url).name


@dataclass(frozen=True)
class _Download:
    remote: RemoteFile
    copy: Path

    def __fspath__(self) -> str:
        return str(self.copy)

    def __str__(self) -> str:
        return str(self.remote)


def is_remote(name: str) -> bool:
    return bool(_REMOTE.match(name))


def without_secrets(name: str) -> str:
    """Return an input's name for messages. A web address loses its password and its query, which may be a signature."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", name) if _is_web(name) else name


def list_remote(url: str) -> RemoteFile | list[RemoteFile]:
    """Return the file at `url`, or the files that are in the folder or that match the pattern."""
    with _connected(url, "list") as system:
        if "*" in without_secrets(url):
            names = system.glob(url, detail=True)
        elif url.endswith("/") or (info := system.info(url))["type"] != "file":
            names = system.find(url, detail=True)
        else:
            return _described(url, info)
        files = sorted(name for name, info in names.items() if info["type"] == "file" and not name.endswith("/"))
        if _is_web(url):  # an index page has only names, and may also link to itself in other orders
            return [_described(name, system.info(name)) for name in files if not re.search("[?#]", name)]
        return [_described(f"{urlsplit(url).scheme}://{name}", names[name]) for name in files]


@contextmanager
def on_disk(path: Path | RemoteFile) -> Iterator[FilePath]:
    """Yield a local file. A remote one is first downloaded whole, so that a broken connection cannot cut it short."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "download" + "".join(PurePosixPath(path.name).suffixes[-2:]))
        with _connected(path.url, "download") as system:
            system.get_file(path.url, str(copy))
        if path.size not in (None, copy.stat().st_size):
            raise UserError(f"{path} changed or was cut short while it was downloaded. Run the command again.")
        yield _Download(path, copy)


def _is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _described(url: str, info: dict[str, Any]) -> RemoteFile:
    return RemoteFile(url, info["size"], repr([url, *map(info.get, _VERSION_FIELDS)]))


@contextmanager
def _connected(url: str, action: str) -> Iterator[Any]:
    scheme = urlsplit(url).scheme
    try:
        import aiohttp

        # By default aiohttp ignores proxy settings, and ends any download after five minutes.
        timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        web = {"client_kwargs": {"timeout": timeout, "trust_env": True}, "headers": {"Accept-Encoding": "identity"}}
        system = fsspec.filesystem(scheme, use_listings_cache=False, **(web if _is_web(url) else {}))
    except ImportError as error:
        raise UserError(f"{scheme}:// inputs need an extra. In the checkout, run: pip install '.[remote]'") from error
    try:
        yield system
    except Exception as error:  # each store's client raises its own types
        cause = error.__cause__ or error
        detail = re.sub(r"[a-z]+://\S+", "...", f"{type(cause).__name__}: {cause}")[:300]
        public = " A public bucket needs FSSPEC_S3_ANON=true." * (scheme == "s3")
        raise UserError(
            f"Cannot {action} {without_secrets(url)} ({detail}). Check the address, the network and your credentials, "
            f"and run the command again.{public}"
        ) from error
