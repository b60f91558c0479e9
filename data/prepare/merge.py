"""Join tokenized parts into a corpus: drop duplicates, split, count, and write the shards and the manifest."""

from collections.abc import Callable
from functools import partial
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
from ..tokenizer.lost_text import LostText
from ..tokenizer.save import save_tokenizer
from .duplicates import Marks, mark_duplicates
from .held_out import TOO_FEW, split_as_given, split_by_hash
from .parts import CHARACTERS, MERGE_COLUMNS, PartStats, digests_of, open_parts

_KNOWS_NO_WORD = "The tokenizer knows no word of this text. Train one on it: `bertforge tokenizer`."


def merge_parts(
    tokenizer: PreTrainedTokenizerFast,
    preparation: Preparation,
    on_progress: Callable[[float, int], None],
    given: list[Path],
    parts: list[Path],
    read_counts: ReadCounts,
    folder: Path,
    scratch: Path,
) -> Manifest:
    """`given` is the parts of the user's own held-out set."""
    vocabulary, paths = describe(tokenizer), given + parts
    documents, empty, lost = 0, read_counts.empty, LostText()
    for batch in map(map_batch, paths):
        stats = PartStats.of(batch)
        documents, empty, lost = documents + len(batch), empty + stats.empty, lost + stats.lost_text
    lost.require_at_most(
        preparation.max_lost,
        "Train a tokenizer on this text with `bertforge tokenizer`, or take that of a model for its language. "
        "--max-lost 1 accepts the loss.",
    )
    if not documents:
        raise UserError(_KNOWS_NO_WORD)
    duplicates, held_out = mark_duplicates(map(digests_of, paths), documents, scratch), Marks(documents)
    opened = partial(open_parts, paths, duplicates)
    if given:
        chosen, overlap = split_as_given(opened, documents, len(given), duplicates)
    else:
        chosen, overlap = split_by_hash(opened, documents, preparation.held_out_fraction)
    held_out.add(chosen)

    writers = {name: ShardWriter(folder, name, preparation.shard_tokens) for name in SPLITS}
    counts, histogram = np.zeros(vocabulary.size, dtype=np.int64), np.zeros(32, dtype=np.int64)
    characters, sentences, chinese_tokens = 0, 0, 0.0
    for done, (whole, indices, kept) in enumerate(opened(), start=1):
        batch = whole.drop_columns(MERGE_COLUMNS).replace_schema_metadata().filter(kept)
        characters += int(whole[CHARACTERS].to_numpy()[kept].sum())
        counts += np.bincount(batch[TOKENS].flatten().to_numpy(), minlength=len(counts))
        kept_lengths = lengths(batch)
        chinese_tokens += PartStats.of(whole).chinese_share * int(kept_lengths.sum())
        histogram += np.bincount(np.log2(kept_lengths).astype(np.int64), minlength=len(histogram))
        sentences += batch[SENTENCE_STARTS].flatten().true_count if preparation.sentences else 0
        is_held_out = held_out.among(indices[kept])
        writers["train"].add(batch.filter(~is_held_out))
        writers["held_out"].add(batch.filter(is_held_out))
        on_progress(done / len(paths), 0)
    splits = {name: writer.finish() for name, writer in writers.items()}

    predictable = np.delete(counts, vocabulary.special)
    if not predictable.any():
        raise UserError(_KNOWS_NO_WORD)
    if not splits["train"] and preparation.held_out_fraction != 1:
        raise UserError(TOO_FEW)
    save_tokenizer(tokenizer, folder / TOKENIZER)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        documents=int(histogram.sum()),
        dropped=Dropped(empty=empty, duplicate=documents - int(histogram.sum()), skipped=read_counts.skipped),
        length_histogram=np.trim_zeros(histogram, "b").tolist(),
        tokens=int(counts.sum()),
        unknown_tokens=0 if vocabulary.unknown is None else int(counts[vocabulary.unknown]),
        characters=characters,
        lost_text=lost.model_copy(update={"examples": {text: lost.examples[text] for text in lost.worst}}),
        held_out_overlap=overlap,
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


def _entropy(counts: NDArray[np.int64]) -> float:
    probabilities = counts[counts > 0] / counts.sum()
    return float(-(probabilities * np.log(probabilities)).sum())
