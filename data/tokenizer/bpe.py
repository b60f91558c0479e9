"""Train a byte-level BPE vocabulary. It can spell any text, and keeps its white space."""

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from ...common.errors import UserError
from ..settings import TokenizerOptions
from .wordpiece import SPECIAL_TOKENS

MIN_VOCAB_SIZE = 256 + len(SPECIAL_TOKENS)
MAX_TOKEN_BYTES = 48
# No token crosses the edge of a match. Unlike GPT-2's pattern, this one keeps marks and joiners with their letters,
# and limits a word's length, so that time and memory stay linear on text without spaces.
_LETTER = r"\p{L}\p{M}\x{200C}\x{200D}"
WORD = rf" ?[{_LETTER}]{{1,100}}| ?\p{{N}}{{1,4}}| ?[^\s\p{{N}}{_LETTER}]{{1,100}}|\s{{1,100}}(?!\S)|\s{{1,100}}"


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
