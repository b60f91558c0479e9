"""Settings for reading text, for preparing it, and for the training stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

Format = Literal["text", "jsonl", "json", "csv", "tsv", "xlsx", "parquet", "arrow", "markdown", "html", "code", "fasta"]
TextUnit = Literal["auto", "line", "block", "file"]
Masking = Literal["token", "word", "span"]
TokenizerKind = Literal["auto", "wordpiece", "bpe"]
PairTask = Literal["none", "nsp", "sop"]

HUB_PREFIX = "hf:"  # before the name of a data set
PAIR_SPECIALS = 3
VOCAB_SIZE = 30_522
MAX_LOST = 0.1  # a command stops if its tokenizer loses a larger fraction of the characters
HELD_OUT_FRACTION, HELD_OUT_CHARACTERS = 0.01, 10_000_000  # by default, the smaller of the two is held out
HELD_OUT_ROWS = 2_048
COMPARED_WORDS = 2_000
SHARD_TOKENS = 2**25
PART_BYTES = 2**22


@dataclass(frozen=True)
class Source:
    """The input files, folders, glob patterns, URLs or Hub data sets, and how to find the documents in them."""

    inputs: tuple[Path | str, ...]
    text_field: str | None = None
    text_unit: TextUnit = "auto"
    format: Format | None = None
    encoding: str = "utf-8"
    split: str = "train"
    skip_bad: bool = False

    @staticmethod
    def of(inputs: "Inputs") -> "Source":
        if isinstance(inputs, Source):
            return inputs
        return Source((inputs,) if isinstance(inputs, str | Path) else tuple(inputs))


Inputs = str | Path | Sequence[str | Path] | Source


@dataclass(frozen=True)
class TokenizerOptions:
    vocab_size: int = VOCAB_SIZE
    kind: TokenizerKind = "auto"
    lowercase: bool = False
    strip_accents: bool = False
    max_lost: float = MAX_LOST


@dataclass(frozen=True)
class Preparation:
    """Options of `prepare`: the held-out split, which boundaries to mark, and the sizes of shards and parts."""

    held_out_fraction: float | None = None
    sentences: bool = False
    chinese_words: bool = False
    held_out_inputs: Source | None = None  # the user's own held-out set, instead of a fraction
    max_lost: float = MAX_LOST
    shard_tokens: int = SHARD_TOKENS
    part_bytes: int = PART_BYTES


class DataSettings(BaseModel, extra="forbid", frozen=True):
    corpus: Path = Path("corpus")  # one folder, or a weighted mixture such as wiki:3,books:1
    seq_len: int = Field(128, ge=8)
    mask_rate: float = Field(0.3, gt=0, lt=1)
    final_mask_rate: float | None = Field(None, gt=0, lt=1)
    masking: Masking = "token"
    pair_task: PairTask = "none"
    workers: int = Field(1, ge=0, le=64)

    @property
    def special_tokens(self) -> int:
        """The most special tokens in one sequence: [CLS], and a [SEP] after each segment."""
        return 2 if self.pair_task == "none" else PAIR_SPECIALS

    def at_length(self, seq_len: int) -> Self:
        return self.model_copy(update={"seq_len": seq_len})
