"""Train a WordPiece vocabulary, as BERT has. It ignores white space, and loses words that it cannot spell."""

import string
import unicodedata
from functools import partial

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from ..settings import TokenizerOptions
from .characters import character_counts

UNKNOWN = "[UNK]"
SPECIAL_TOKENS = ["[PAD]", UNKNOWN, "[CLS]", "[SEP]", "[MASK]"]
CHARACTER_COVERAGE = 0.99995
MAX_ALPHABET_FRACTION = 0.8
MAX_WORD_CHARACTERS = 100
# BERT's own cleaning also removes the zero-width joiners, which are part of Persian and Indic spelling.
CONTROL_CHARACTERS = r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}&&[^\t\n\r\x{200C}\x{200D}]]"

_ALWAYS = string.ascii_letters + string.digits + string.punctuation + "\u200c\u200d"


def alphabet_only(sample: list[str], options: TokenizerOptions) -> Tokenizer:
    """Return a tokenizer of one-character pieces. It loses the same text as the trained one will."""
    alphabet = _alphabet(sample, _tokenizer({}, options), int(options.vocab_size * MAX_ALPHABET_FRACTION))
    return _tokenizer({piece: index for index, piece in enumerate(SPECIAL_TOKENS + sorted(alphabet))}, options)


def train_wordpiece(sample: list[str], alphabet: Tokenizer, options: TokenizerOptions) -> Tokenizer:
    pieces = sorted(ids := alphabet.get_vocab(), key=ids.__getitem__)
    characters = [piece for piece in pieces if len(piece) == 1]
    trainer = trainers.WordPieceTrainer(
        vocab_size=options.vocab_size,
        min_frequency=2,
        # The trainer breaks ties by id, and numbers "##x" pieces in hash order unless they are listed here.
        special_tokens=pieces,
        initial_alphabet=characters,
        limit_alphabet=len(characters),
        show_progress=False,
    )
    learner = _tokenizer({}, options)
    # A word that is too long will be unknown anyway, and the trainer's time is quadratic in its length.
    too_long = pre_tokenizers.Split(Regex(f".{{{MAX_WORD_CHARACTERS + 1},}}"), "removed")
    learner.pre_tokenizer = pre_tokenizers.Sequence([learner.pre_tokenizer, too_long])
    learner.train_from_iterator(sample, trainer)
    return _tokenizer(learner.get_vocab(with_added_tokens=False), options)


def _tokenizer(vocab: dict[str, int], options: TokenizerOptions) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token=UNKNOWN, max_input_chars_per_word=MAX_WORD_CHARACTERS))
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(CONTROL_CHARACTERS), ""),
            normalizers.NFC(),
            normalizers.BertNormalizer(
                clean_text=False, strip_accents=options.strip_accents, lowercase=options.lowercase
            ),
        ]
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    return tokenizer


def _alphabet(sample: list[str], backend: Tokenizer, limit: int) -> list[str]:
    """List the one-character pieces: ASCII first, then the sample's characters from most to least frequent."""
    counts = character_counts(map(partial(unicodedata.normalize, "NFC"), sample))
    ranked = np.argsort(-counts, kind="stable")
    needed = np.searchsorted(np.cumsum(counts[ranked]), CHARACTER_COVERAGE * counts.sum()) + 1
    pieces: dict[str, None] = {}
    for written in [*_ALWAYS, *map(chr, ranked[:needed])]:
        if len(pieces) >= limit:
            break
        for character in backend.normalizer.normalize_str(written).strip():
            pieces[character] = None
            if len(backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(character * 2))) == 1:
                pieces[f"##{character}"] = None
    return list(pieces)
