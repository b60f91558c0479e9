"""Train a byte-level BPE vocabulary. It can spell any text, and keeps its white space."""

import codecs

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from ...common.errors import UserError
from ..settings import TokenizerOptions
from .wordpiece import SPECIAL_TOKENS

MIN_VOCAB_SIZE = 256 + len(SPECIAL_TOKENS)
MAX_TOKEN_BYTES, MAX_WORD_CHARACTERS = 48, 100
# No token crosses the edge of a match. Unlike GPT-2's pattern, this one keeps marks and joiners with their letters,
# and limits a word's length, so that time and memory stay linear on text without spaces.
_LETTER = r"\p{L}\p{M}\x{200C}\x{200D}"
_RUN = f"{{1,{MAX_WORD_CHARACTERS}}}"
WORD = rf" ?[{_LETTER}]{_RUN}| ?\p{{N}}{{1,4}}| ?[^\s\p{{N}}{_LETTER}]{_RUN}|\s{_RUN}(?!\S)|\s{_RUN}"

# In the vocabulary, a printable byte stands as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_CHARACTERS = "".join(chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256))


def as_byte_characters(text: str) -> str:
    return codecs.charmap_decode(text.encode(), "strict", _BYTE_CHARACTERS)[0]


def train_bpe(sample: list[str], options: TokenizerOptions) -> Tokenizer:
    if options.vocab_size < MIN_VOCAB_SIZE:
        raise UserError(f"Byte-level BPE needs a --vocab-size of at least {MIN_VOCAB_SIZE}.")
    tokenizer, steps = Tokenizer(models.BPE()), list[normalizers.Normalizer]()
    if options.strip_accents:
        only_accents = {"clean_text": False, "handle_chinese_chars": False, "lowercase": False}
        steps += [normalizers.BertNormalizer(strip_accents=True, **only_accents), normalizers.NFC()]
    if options.lowercase:
        steps.append(normalizers.Lowercase())
    if steps:
        tokenizer.normalizer = normalizers.Sequence(steps)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(WORD), "isolated"), to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=options.vocab_size,
        min_frequency=2,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=to_bytes.alphabet(),
        max_token_length=MAX_TOKEN_BYTES,
        show_progress=False,
    )
    tokenizer.train_from_iterator(sample, trainer)
    return tokenizer
