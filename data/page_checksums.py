"""A shard's checksum file, with which a reader verifies just the pages that it reads.

The file holds the shard's layout, a CRC-32 of that, and then a CRC-32 of each page. Every CRC is seeded with the
shard's SHA-256 from the manifest, so the file of another shard never matches.
"""

import hashlib
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from ..common.errors import UserError
from ..common.files import new_file
from .manifest import HOW_TO_FIX, SENTENCE_STARTS, TOKENS, WORD_STARTS, Shard

FOLDER = "checksums"
PAGE_BYTES = 4_096
LAYOUT, CRC = struct.Struct("<5Q"), struct.Struct("<I")
HEADER_BYTES = LAYOUT.size + CRC.size


class Layout(NamedTuple):
    """The size of a token, and the byte at which each of a shard's arrays starts. An absent array starts at 0."""

    token_bytes: int
    offsets: int
    tokens: int
    word_starts: int
    sentence_starts: int


def checksum_file(folder: Path, shard: Shard) -> Path:
    return folder / FOLDER / f"{shard.sha256}.crc"


def crc(content: bytes, shard: Shard) -> bytes:
    return CRC.pack(zlib.crc32(content, int(shard.sha256[:8], 16)))


def damaged(path: Path, problem: str = "does not match its checksum") -> UserError:
    return UserError(f"The shard {path} {problem}. {HOW_TO_FIX}")


def compute_checksums(path: Path, shard: Shard) -> bytes:
    """Return the content of the checksum file. It is computed from the very bytes that matched the manifest."""
    import pyarrow as pa  # slow, and every command imports this module

    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        raise damaged(path)
    whole = pa.py_buffer(content)
    batch = pa.ipc.open_stream(whole).read_next_batch()

    def start(array: pa.Array) -> int:
        return int(array.buffers()[1].address - whole.address)

    flags = (start(batch[name].values) if name in batch.column_names else 0 for name in (WORD_STARTS, SENTENCE_STARTS))
    tokens = batch[TOKENS].values
    layout = LAYOUT.pack(tokens.type.byte_width, start(batch[TOKENS]), start(tokens), *flags)
    pages = (content[at : at + PAGE_BYTES] for at in range(0, len(content), PAGE_BYTES))
    return b"".join([layout, crc(layout, shard), *(crc(page, shard) for page in pages)])


def write_checksums(path: Path, shard: Shard, folder: Path) -> None:
    target = checksum_file(folder, shard)
    target.parent.mkdir(exist_ok=True)
    with new_file(target) as staging:
        staging.write_bytes(compute_checksums(path, shard))
