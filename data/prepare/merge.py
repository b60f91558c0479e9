"""Join tokenized parts into a corpus: drop duplicates, split, count, and write the shards and the manifest."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerFast

from ...common.errors import UserError
from ...common.files import checksum
from ..manifest import FORMAT_VERSION, MANIFEST, SENTENCE_STARTS, SPLITS, TOKENIZER, TOKENS, Dropped, Manifest
from ..readers.documents import ReadCounts
from ..settings import Preparation
from ..shards import ShardWriter, lengths, map_batch
from ..tokenizer.load import describe
from ..tokenizer.save import save_tokenizer
from .duplicates import mark_duplicates
from .worker import DIGEST, SPLIT_HASH, PartStats

UNKNOWN_EXAMPLES = 8


def merge_parts(
    tokenizer: PreTrainedTokenizerFast,
    preparation: Preparation,
    on_progress: Callable[[float, int], None],
    parts: list[Path],
    read_counts: ReadCounts,
    folder: Path,
    scratch: Path,
) -> Manifest:
    vocabulary = describe(tokenizer)
    split_hashes = (map_batch(part)[SPLIT_HASH].to_numpy() for part in parts)
    sizes = [(len(hashes), int(hashes.min(initial=2**64 - 1))) for hashes in split_hashes]
    documents, fraction = sum(size for size, _ in sizes), preparation.held_out_fraction
    # Documents are held out up to this hash. It is at least the lowest hash, so even a small corpus holds one out.
    highest_held_out = max(int(fraction * 2**64) - 1, min(lowest for _, lowest in sizes)) if fraction else -1
    marks = mark_duplicates(map(_digests, parts), documents, scratch)

    writers = {name: ShardWriter(folder, name, preparation.shard_tokens) for name in SPLITS}
    counts, histogram = np.zeros(vocabulary.size, dtype=np.int64), np.zeros(32, dtype=np.int64)
    unknown: Counter[str] = Counter()
    empty, sentences, chinese_tokens = read_counts.empty, 0, 0.0
    with marks.open("rb") as repeats:
        for done, batch in enumerate(map(map_batch, parts), start=1):
            stats = PartStats.of(batch)
            empty += stats.empty
            unknown = Counter(dict((unknown + Counter(stats.unknown)).most_common(100)))
            batch = batch.filter(~np.frombuffer(repeats.read(batch.num_rows), dtype=bool))
            held_out = batch[SPLIT_HASH].to_numpy() <= highest_held_out
            batch = batch.drop_columns([DIGEST, SPLIT_HASH]).replace_schema_metadata()
            counts += np.bincount(batch[TOKENS].flatten().to_numpy(), minlength=len(counts))
            kept_lengths = lengths(batch)
            chinese_tokens += stats.chinese_share * int(kept_lengths.sum())
            histogram += np.bincount(np.log2(kept_lengths).astype(np.int64), minlength=len(histogram))
            sentences += batch[SENTENCE_STARTS].flatten().true_count if preparation.sentences else 0
            writers["train"].add(batch.filter(~held_out))
            writers["held_out"].add(batch.filter(held_out))
            on_progress(done / len(parts), 0)
    splits = {name: writer.finish() for name, writer in writers.items()}

    predictable = np.delete(counts, vocabulary.special)
    if not predictable.any():
        raise UserError("The tokenizer knows no word of this text. Train one on it: `bertforge tokenizer`.")
    if not splits["train"] and fraction < 1:
        raise UserError(
            "No document is left to train on after the held-out split: the input has too few. "
            "Split the text into more documents, or pass --held-out 0."
        )
    save_tokenizer(tokenizer, folder / TOKENIZER)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        documents=int(histogram.sum()),
        dropped=Dropped(empty=empty, duplicate=documents - int(histogram.sum()), skipped=read_counts.skipped),
        length_histogram=np.trim_zeros(histogram, "b").tolist(),
        tokens=int(counts.sum()),
        unknown_tokens=0 if vocabulary.unknown is None else int(counts[vocabulary.unknown]),
        unknown_examples=[text for text, _ in unknown.most_common(UNKNOWN_EXAMPLES)],
        chinese_share=round(chinese_tokens / int(counts.sum()), 3),
        chinese_words=preparation.chinese_words,
        sentences=sentences,
        unigram_entropy=_entropy(predictable),
        tokenizer=vocabulary,
        tokenizer_files={path.name: checksum(path) for path in sorted((folder / TOKENIZER).iterdir())},
        splits=splits,
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return manifest


def _digests(part: Path) -> NDArray[np.uint64]:
    column = map_batch(part)[DIGEST]
    return np.frombuffer(column.buffers()[1] or b"", dtype=np.uint64, count=2 * len(column)).reshape(-1, 2)


def _entropy(counts: NDArray[np.int64]) -> float:
    probabilities = counts[counts > 0] / counts.sum()
    return float(-(probabilities * np.log(probabilities)).sum())
