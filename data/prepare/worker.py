"""The worker process of `prepare`, which tokenizes a few megabytes of documents into one part file."""

import hashlib
import os
import signal
from array import array
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ...common.files import new_file
from ...common.workers import end_with_the_parent
from ..chinese import is_chinese
from ..manifest import SENTENCE_STARTS, TOKENS, WORD_STARTS, Vocabulary
from ..shards import write_batch
from ..tokenizer.words import Flags, WordRule
from .boundaries import chinese_word_starts, sentence_starts
from .text_encoder import TextEncoder

# DIGEST hashes the text to find duplicates. SPLIT_HASH hashes the tokens, so equal tokens are never in both splits.
DIGEST, SPLIT_HASH = "digest", "split_hash"
DIGEST_BYTES = 16
_UNKNOWN_SAMPLE_CHARACTERS = 50_000


@dataclass(frozen=True)
class WorkerConfig:
    tokenizer_json: str
    vocabulary: Vocabulary
    sentences: bool
    chinese_words: bool


class PartStats(BaseModel):
    """Statistics of a part, stored in its schema's metadata."""

    empty: int  # the number of documents that produced no tokens
    chinese_share: float  # the fraction of characters that are Chinese
    unknown: dict[str, int]  # a sample of the strings that became the unknown token, with their counts

    @staticmethod
    def of(part: pa.RecordBatch) -> "PartStats":
        return PartStats.model_validate_json(part.schema.metadata[b"notes"])


_job: WorkerConfig


def start_worker(config: WorkerConfig) -> None:
    global _job
    _job = config
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # there is a worker for each core
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_the_parent()


@cache
def _encoder() -> TextEncoder:
    return TextEncoder(_job.tokenizer_json, _job.vocabulary.size)


@cache
def _word_rule() -> WordRule:
    return WordRule(_encoder().tokenizer, _job.vocabulary.size)


def write_part(texts: list[str], path: Path) -> None:
    vocabulary, encoder = _job.vocabulary, _encoder()
    tokens, ends, digests, split_hashes, kept = array(encoder.typecode), [0], [], bytearray(), []
    sentences: list[Flags] = []
    words: list[Flags] = []
    for text in map(vocabulary.cleaning, texts):
        # Computing character offsets takes time, and only boundary marking needs them.
        needs_offsets = _job.sentences or _job.chinese_words
        ids, offsets = encoder.ids_and_offsets(text) if needs_offsets else (encoder.ids(text), [])
        if not ids:
            continue
        tokens.frombytes(ids)
        ends.append(len(tokens))
        digests.append(hashlib.blake2b(text.encode(), digest_size=DIGEST_BYTES).digest())
        split_hashes += hashlib.blake2b(ids, digest_size=8).digest()
        kept.append(text)
        if _job.sentences:
            sentences.append(sentence_starts(text, offsets))
        if _job.chinese_words:
            words.append(chinese_word_starts(text, offsets, _word_rule().starts(np.frombuffer(ids, encoder.typecode))))

    flat = {TOKENS: np.asarray(tokens)}
    for name, wanted, flags in ((WORD_STARTS, _job.chinese_words, words), (SENTENCE_STARTS, _job.sentences, sentences)):
        if wanted:
            flat[name] = np.concatenate([np.zeros(0, dtype=bool), *flags])
    columns = {name: pa.ListArray.from_arrays(np.array(ends, np.int32), values) for name, values in flat.items()}
    columns |= {
        DIGEST: pa.array(digests, pa.binary(DIGEST_BYTES)),
        SPLIT_HASH: pa.array(np.frombuffer(split_hashes, dtype="<u8")),
    }
    with_unknown = np.unique(np.searchsorted(ends, np.flatnonzero(flat[TOKENS] == vocabulary.unknown), "right") - 1)
    chinese = is_chinese("".join(text[::7] for text in texts))  # a sample is enough
    stats = PartStats(
        empty=len(texts) - len(kept),
        chinese_share=chinese.mean(),
        unknown=_unknown_sample([kept[index] for index in with_unknown]),
    )
    with new_file(path) as staging:
        write_batch(staging, pa.record_batch(columns, metadata={"notes": stats.model_dump_json()}))


def _unknown_sample(texts: list[str]) -> dict[str, int]:
    sample = " ".join(text[:2_000] for text in texts[:1_000])[:_UNKNOWN_SAMPLE_CHARACTERS]
    encoding = _encoder().tokenizer.encode(sample, add_special_tokens=False)
    tokens = zip(encoding.ids, encoding.offsets, strict=True)
    spans = (span for token, span in tokens if token == _job.vocabulary.unknown)
    return dict(Counter(sample[start:end][:30] for start, end in spans).most_common(20))
