"""The schema of manifest.json, which describes a prepared corpus."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from .tokenizer.cleaning import NO_CLEANING, Cleaning
from .tokenizer.lost_text import LostText

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
TOKENIZER = "tokenizer"
HOW_TO_FIX = "Copy the corpus again, or rebuild it with `bertforge prepare`."

# The columns of a shard. The last two are optional, and hold one flag per token.
TOKENS, WORD_STARTS, SENTENCE_STARTS = "input_ids", "word_starts", "sentence_starts"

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


@dataclass(frozen=True, slots=True)  # uses a fifth of the memory of a pydantic model; there may be 100,000 shards
class Shard:
    file: str
    documents: int
    tokens: int
    bytes: int
    sha256: str


class Dropped(BaseModel, frozen=True):
    """Counts of the input documents that were left out of the corpus."""

    empty: int = 0
    duplicate: int = 0
    skipped: int = 0


class Overlap(BaseModel, frozen=True):
    """The fraction of the held-out n-grams that occur in training, before and after documents were dropped for it."""

    before: float
    after: float
    dropped: int


class Manifest(BaseModel, frozen=True):
    format_version: int
    documents: int
    dropped: Dropped = Dropped()
    length_histogram: list[int] = []  # entry n counts the documents of at least 2**n tokens and fewer than twice that
    tokens: int
    unknown_tokens: int
    characters: int | None = None  # this and the next two are missing in a corpus from version 0.1.0
    lost_text: LostText | None = None
    held_out_overlap: Overlap | None = None
    chinese_share: float = 0  # the estimated fraction of characters that are Chinese
    chinese_words: bool = False  # whether the shards mark word starts
    sentences: int = 0  # 0 if the shards do not mark sentence starts
    unigram_entropy: float
    tokenizer: Vocabulary
    tokenizer_files: dict[str, str]  # the SHA-256 of each file, by name
    splits: dict[SplitName, list[Shard]]

    def count_tokens(self, split: SplitName) -> int:
        return sum(shard.tokens for shard in self.splits[split])

    def count_documents(self, split: SplitName) -> int:
        return sum(shard.documents for shard in self.splits[split])

    @property
    def fingerprint(self) -> str:
        """A hash of the shards' content, so that a run can resume after its corpus was moved or copied."""
        content = [(name, [shard.sha256 for shard in shards]) for name, shards in sorted(self.splits.items())]
        return hashlib.sha256(repr(content).encode()).hexdigest()
