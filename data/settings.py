"""Settings for reading text, for preparing it, and for the training stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

Format = Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "arrow"]
TextUnit = Literal["line", "block", "file"]
Masking = Literal["token", "word", "span"]
PairTask = Literal["none", "nsp", "sop"]

PAIR_SPECIALS = 3
VOCAB_SIZE = 30_522
HELD_OUT_FRACTION = 0.01
HELD_OUT_ROWS = 2_048
SHARD_TOKENS = 2**25
PART_CHARACTERS = 2**23


@dataclass(frozen=True)
class Source:
    """The input files, folders, glob patterns or Hub data sets, and how to find the documents in them."""

    inputs: tuple[Path | str, ...]
    text_field: str | None = None
    text_unit: TextUnit = "line"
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
class Preparation:
    """Options of `prepare`: the held-out split, which boundaries to mark, and the sizes of shards and parts."""

    held_out_fraction: float = HELD_OUT_FRACTION
    sentences: bool = False
    chinese_words: bool = False
    shard_tokens: int = SHARD_TOKENS
    part_characters: int = PART_CHARACTERS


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
