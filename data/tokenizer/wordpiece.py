"""Train a WordPiece vocabulary. The same text always gives the same vocabulary."""

import string
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, trainers
from transformers import BertTokenizer

from ...common.errors import UserError
from ...common.files import new_directory
from ..readers.sample import sample_documents
from ..settings import Source
from .cleaning import NO_CLEANING, Cleaning
from .load import record_cleaning
from .save import save_tokenizer

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
MIN_VOCAB_SIZE, MAX_VOCAB_SIZE = 256, 1_000_000
SAMPLE_CHARACTERS = 200_000_000
CHARACTER_COVERAGE = 0.99995
MAX_ALPHABET_FRACTION = 0.8

_ASCII = string.ascii_letters + string.digits + string.punctuation


def train_wordpiece(
    source: Source, out: Path, vocab_size: int, lowercase: bool = False, cleaning: Cleaning = NO_CLEANING
) -> int:
    """Write a `transformers` tokenizer folder. Return the vocabulary size, which is smaller if there is little text."""
    if not MIN_VOCAB_SIZE <= vocab_size <= MAX_VOCAB_SIZE:
        raise UserError(f"--vocab-size must be between {MIN_VOCAB_SIZE} and {MAX_VOCAB_SIZE:,}.")
    with new_directory(out) as staging:
        sample = list(map(cleaning, sample_documents(source, SAMPLE_CHARACTERS)))
        # BertTokenizer rebuilds its normaliser on every load, so train with the normaliser that it builds.
        backend = BertTokenizer(do_lower_case=lowercase).backend_tokenizer
        alphabet = _alphabet(sample, backend, int(vocab_size * MAX_ALPHABET_FRACTION))
        characters = [piece for piece in alphabet if len(piece) == 1]
        trainer = trainers.WordPieceTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            # The trainer breaks ties by id, and numbers "##x" pieces in hash order unless they are listed here.
            special_tokens=SPECIAL_TOKENS + sorted(alphabet),
            initial_alphabet=characters,
            limit_alphabet=len(characters),
            show_progress=False,
        )
        backend.train_from_iterator(sample, trainer)
        vocab = backend.get_vocab(with_added_tokens=False)
        tokenizer = BertTokenizer(vocab=vocab, do_lower_case=lowercase)
        record_cleaning(tokenizer, cleaning)
        save_tokenizer(tokenizer, staging)
    return len(vocab)


def _alphabet(sample: list[str], backend: Tokenizer, limit: int) -> list[str]:
    """List the one-character pieces: ASCII first, then the sample's characters from most to least frequent."""
    counts = np.zeros(0x110000, dtype=np.int64)
    for text in sample:
        np.add.at(counts, np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32), 1)
    ranked = np.argsort(-counts, kind="stable")
    needed = np.searchsorted(np.cumsum(counts[ranked]), CHARACTER_COVERAGE * counts.sum()) + 1
    pieces: dict[str, None] = {}
    for written in [*_ASCII, *map(chr, ranked[:needed])]:
        if len(pieces) >= limit:
            break
        for character in backend.normalizer.normalize_str(written).strip():
            pieces[character] = None
            if len(backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(character * 2))) == 1:
                pieces[f"##{character}"] = None
    return list(pieces)
