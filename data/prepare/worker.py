"""The worker process of `prepare`, which tokenizes a few megabytes of documents into one part file."""

import hashlib
import os
import signal
from array import array
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...common.files import new_file
from ...common.workers import end_with_the_parent
from ..chinese import is_chinese
from ..manifest import SENTENCE_STARTS, TOKENS, WORD_STARTS, Vocabulary
from ..shards import write_batch
from ..tokenizer.text_encoder import TextEncoder
from ..tokenizer.words import Flags, WordRule
from .boundaries import chinese_word_starts, sentence_starts
from .ngrams import folded, sampled_ngrams, split_hashes
from .parts import CHARACTERS, DIGEST, DIGEST_BYTES, NGRAMS, SPLIT_HASH, PartStats


@dataclass(frozen=True)
class WorkerConfig:
    tokenizer_json: str
    vocabulary: Vocabulary
    sentences: bool
    chinese_words: bool


_job: WorkerConfig


def start_worker(config: WorkerConfig) -> None:
    global _job
    _job = config
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # there is a worker for each core
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_the_parent()


@cache
def _encoder() -> TextEncoder:
    return TextEncoder(_job.tokenizer_json, _job.vocabulary.unknown)


@cache
def _word_rule() -> WordRule:
    return WordRule(_encoder().tokenizer, _job.vocabulary.size)


def write_part(texts: list[str], path: Path) -> None:
    encoder, cleaned = _encoder(), list(map(_job.vocabulary.cleaning, texts))
    tokens, ends, digests, kept = array(encoder.typecode), [0], [], []
    sentences: list[Flags] = []
    words: list[Flags] = []
    # Computing character offsets takes time, and only boundary marking needs them.
    needs_offsets = _job.sentences or _job.chinese_words
    for original, text in zip(texts, cleaned, strict=True):
        ids, offsets = encoder.ids_and_offsets(text) if needs_offsets else (encoder.ids(text), [])
        if not ids:
            continue
        tokens.frombytes(ids)
        ends.append(len(tokens))
        digests.append(hashlib.blake2b(text.encode(), digest_size=DIGEST_BYTES).digest())
        kept.append(original)
        if _job.sentences:
            sentences.append(sentence_starts(text, offsets))
        if _job.chinese_words:
            words.append(chinese_word_starts(text, offsets, _word_rule().starts(np.frombuffer(ids, encoder.typecode))))

    flat = {TOKENS: np.asarray(tokens)}
    for name, wanted, flags in ((WORD_STARTS, _job.chinese_words, words), (SENTENCE_STARTS, _job.sentences, sentences)):
        if wanted:
            flat[name] = np.concatenate([np.zeros(0, dtype=bool), *flags])
    columns = {name: pa.ListArray.from_arrays(np.array(ends, np.int32), values) for name, values in flat.items()}
    plain = list(map(folded, kept))
    columns |= {
        DIGEST: pa.array(digests, pa.binary(DIGEST_BYTES)),
        SPLIT_HASH: split_hashes(plain),
        NGRAMS: sampled_ngrams(plain),
        CHARACTERS: pa.array(map(len, kept), pa.int32()),
    }
    chinese = is_chinese("".join(text[::7] for text in texts))  # a sample is enough
    stats = PartStats(empty=len(texts) - len(kept), chinese_share=chinese.mean(), lost_text=encoder.lost_text(cleaned))
    with new_file(path) as staging:
        write_batch(staging, pa.record_batch(columns, metadata={"notes": stats.model_dump_json()}))
