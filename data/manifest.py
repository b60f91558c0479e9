"""What manifest.json says about a corpus."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from .tokenizer.cleaning import NO_CLEANING, Cleaning

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
TOKENIZER = "tokenizer"

SplitName = Literal["train", "held_out"]
SPLITS: tuple[SplitName, ...] = ("train", "held_out")


class Vocabulary(BaseModel, frozen=True):
    fingerprint: str
    size: int
    pad: int
    cls: int
    sep: int
    mask: int
    unknown: int | None
    special: list[int]
    cleaning: Cleaning = NO_CLEANING


@dataclass(frozen=True, slots=True)  # a fifth of a model's memory, and there may be 100,000
class Shard:
    file: str
    documents: int
    tokens: int
    bytes: int
    sha256: str


class Dropped(BaseModel, frozen=True):
    """Documents of the input that are not in the corpus."""

    empty: int = 0
    duplicate: int = 0
    skipped: int = 0


class Manifest(BaseModel, frozen=True):
    format_version: int
    documents: int
    dropped: Dropped = Dropped()
    length_histogram: list[int] = []  # entry n counts the documents of at least 2**n tokens and fewer than twice that
    tokens: int
    unknown_tokens: int
    unknown_examples: list[str] = []
    chinese_share: float = 0  # of the characters, estimated
    chinese_words: bool = False  # whether the shards mark word starts
    sentences: int = 0  # none if the shards do not mark their starts
    unigram_entropy: float
    tokenizer: Vocabulary
    tokenizer_files: dict[str, str]  # name to SHA-256
    splits: dict[SplitName, list[Shard]]

    def count_tokens(self, split: SplitName) -> int:
        return sum(shard.tokens for shard in self.splits[split])

    def count_documents(self, split: SplitName) -> int:
        return sum(shard.documents for shard in self.splits[split])

    @property
    def fingerprint(self) -> str:
        """Names the content, so a corpus may be moved or copied under a run."""
        content = [(name, [shard.sha256 for shard in shards]) for name, shards in sorted(self.splits.items())]
        return hashlib.sha256(repr(content).encode()).hexdigest()
