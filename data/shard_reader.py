"""Read parts of a shard, and verify every page that is read.

A memory map would not do: its bytes can change after they are checked, and it crashes if the file is cut short.
"""

import os
import struct
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common.errors import UserError
from ..common.files import checksum
from .manifest import Shard
from .page_checksums import CRC, HEADER_BYTES, LAYOUT, PAGE_BYTES, Layout, compute_checksums, crc, damaged
from .tokenizer.words import Flags

Tokens = NDArray[np.unsignedinteger[Any]]
_OFFSET = struct.Struct("<i")


class ShardReader:
    """It keeps the pages that it has read, so use a reader for one batch only."""

    def __init__(self, path: Path, shard: Shard, checksums: Path | None) -> None:
        """Without a file of `checksums`, this reads the whole shard to compute them."""
        self._path, self._shard, self._checksums = path, shard, checksums
        self._pages: dict[int, bytes] = {}
        self.token_count = shard.tokens
        with self._naming_the_shard():
            self._read_shard = self._open(path)
            self._read_checksums = self._open(checksums) if checksums else _computed(path, shard)
            header = self._read_checksums(HEADER_BYTES, 0)
            self._require(crc(header[: LAYOUT.size], shard) == header[LAYOUT.size :])
        self.layout = Layout._make(LAYOUT.unpack_from(header))
        self._token_type = np.dtype(f"<u{self.layout.token_bytes}")

    def tokens(self, begin: int, end: int) -> Tokens:
        size = self.layout.token_bytes
        return np.frombuffer(self._read(self.layout.tokens + begin * size, (end - begin) * size), self._token_type)

    def flags(self, array: int, begin: int, end: int) -> Flags:
        """Read the flags of tokens `begin` to `end`. `array` is a field of the layout."""
        packed = np.frombuffer(self._read(array + begin // 8, -(-end // 8) - begin // 8), np.uint8)
        return np.unpackbits(packed, bitorder="little")[begin % 8 :][: end - begin].view(bool)

    def offsets(self, first: int, count: int) -> NDArray[np.int32]:
        """Return the token at which each of `count` documents starts. The end of the shard counts as one more."""
        count = min(count, self._shard.documents + 1 - first)
        return np.frombuffer(self._read(self.layout.offsets + first * _OFFSET.size, count * _OFFSET.size), "<i4")

    def document_at(self, slot: int, gap: int = 0) -> int:
        """Find the document that holds a slot, if each document has a slot for each token and then `gap` more."""
        low, high = 0, self._shard.documents  # the answer is at least `low`, and below `high`
        while high - low > 1:
            middle = (low + high) // 2
            page, at = divmod(self.layout.offsets + middle * _OFFSET.size, PAGE_BYTES)
            (offset,) = _OFFSET.unpack_from(self._pages.get(page) or self._page(page), at)
            low, high = (middle, high) if offset + gap * middle <= slot else (low, middle)
        return low

    def _read(self, start: int, size: int) -> bytes:
        first, skipped = divmod(start, PAGE_BYTES)
        pages = range(first, (start + size - 1) // PAGE_BYTES + 1)
        return b"".join(map(self._page, pages))[skipped : skipped + size]

    def _page(self, number: int) -> bytes:
        if number not in self._pages:
            with self._naming_the_shard():
                page = self._read_shard(PAGE_BYTES, number * PAGE_BYTES)
                self._require(
                    crc(page, self._shard) == self._read_checksums(CRC.size, HEADER_BYTES + number * CRC.size)
                )
            self._pages[number] = page
        return self._pages[number]

    def _require(self, matches: bool) -> None:
        if matches:
            return
        if checksum(self._path) != self._shard.sha256:
            raise damaged(self._path)
        raise UserError(
            f"Part of the shard {self._path} did not match {self._checksums}, although the whole shard is intact now. "
            "Remove that checksum file, which is then computed again. If this recurs, suspect the storage."
        )

    def _open(self, path: Path) -> Callable[[int, int], bytes]:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return partial(os.pread, descriptor)

    @contextmanager
    def _naming_the_shard(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise damaged(self._path, f"cannot be read ({error.strerror})") from error


@lru_cache(256)
def _computed(path: Path, shard: Shard) -> Callable[[int, int], bytes]:
    content = compute_checksums(path, shard)
    return lambda size, start: content[start : start + size]
