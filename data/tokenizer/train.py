"""Choose a kind of tokenizer for a text, and train it. The same text always gives the same vocabulary."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple, get_args

from tokenizers import AddedToken, Tokenizer, processors
from transformers import PreTrainedTokenizerFast

from ...common.errors import UserError
from ...common.files import new_directory
from ..readers.layout import INDENTED_AS_CODE, is_indented
from ..readers.sample import sample_documents
from ..settings import Source, TokenizerKind, TokenizerOptions
from .bpe import train_bpe
from .cleaning import NO_CLEANING, Cleaning
from .load import record_cleaning
from .lost_text import LostText
from .save import save_tokenizer
from .text_encoder import TextEncoder
from .wordpiece import SPECIAL_TOKENS, UNKNOWN, alphabet_only, train_wordpiece

MIN_VOCAB_SIZE, MAX_VOCAB_SIZE = 256, 1_000_000
SAMPLE_CHARACTERS, MEASURED_CHARACTERS = 200_000_000, 10_000_000
DISTINCT_BYTES = 24_000_000  # the trainers' memory grows with the distinct words, and without spaces all are distinct
MAX_LOST_BY_WORDPIECE = 0.001
_SLICE = 10_000


class Trained(NamedTuple):
    size: int  # smaller than was asked for, if there is little text
    kind: TokenizerKind
    reason: str  # why `auto` chose that kind
    lost: LostText


def train_tokenizer(source: Source, out: Path, options: TokenizerOptions, cleaning: Cleaning = NO_CLEANING) -> Trained:
    """Write a `transformers` tokenizer folder."""
    if not MIN_VOCAB_SIZE <= options.vocab_size <= MAX_VOCAB_SIZE:
        raise UserError(f"--vocab-size must be between {MIN_VOCAB_SIZE} and {MAX_VOCAB_SIZE:,}.")
    if options.kind not in get_args(TokenizerKind):
        raise UserError(f"The kind of tokenizer is one of {', '.join(get_args(TokenizerKind))}, not {options.kind}.")
    with new_directory(out) as staging:
        sample = list(map(cleaning, sample_documents(source, SAMPLE_CHARACTERS)))
        kind, reason, lost = options.kind, "", LostText()
        if kind != "bpe":
            alphabet, measured = alphabet_only(sample, options), _spread(sample, MEASURED_CHARACTERS)
            lost = TextEncoder(alphabet.to_str(), alphabet.token_to_id(UNKNOWN)).measure(measured)
            kind, reason = _choose(measured, lost) if kind == "auto" else (kind, "")
        if kind == "bpe":
            backend, lost = train_bpe(_affordable(sample), options), LostText()
        else:
            lost.require_at_most(options.max_lost, "--kind bpe loses nothing. --max-lost 1 accepts the loss.")
            backend = train_wordpiece(_affordable(sample), alphabet, options)
        tokenizer = _with_special_tokens(backend, keeps_spaces=kind == "bpe")
        record_cleaning(tokenizer, cleaning)
        save_tokenizer(tokenizer, staging)
    return Trained(len(tokenizer), kind, reason, lost)


def _choose(texts: list[str], lost: LostText) -> tuple[TokenizerKind, str]:
    if lost.fraction > MAX_LOST_BY_WORDPIECE:
        return "bpe", f"WordPiece would lose {lost.describe()}"
    indented = [is_indented(line) for text in texts for line in text.split("\n") if line.strip()]
    if (fraction := sum(indented) / len(indented)) >= INDENTED_AS_CODE:
        return "bpe", f"{fraction:.0%} of the lines are indented, as in code, and WordPiece would drop that"
    return "wordpiece", f"it loses at most {MAX_LOST_BY_WORDPIECE:.1%} of the characters, and few lines are indented"


def _spread(sample: list[str], characters: int) -> list[str]:
    """Take about that many characters, from all over the sample."""
    stride = -(-sum(map(len, sample)) // characters)
    if stride == 1:
        return sample
    slices = (text[start : start + _SLICE] for text in sample for start in range(0, len(text), _SLICE))
    return list(islice(slices, 0, None, stride))


def _affordable(sample: list[str]) -> list[str]:
    """Return as much of the sample's start as has DISTINCT_BYTES of distinct words."""
    seen, size = set[str](), 0
    for count, text in enumerate(sample, start=1):
        new = set(text.split()) - seen
        seen |= new
        if (size := size + len("".join(new).encode())) > DISTINCT_BYTES:
            return sample[:count]
    return sample


def _with_special_tokens(backend: Tokenizer, keeps_spaces: bool) -> PreTrainedTokenizerFast:
    pad, unknown, cls, sep, mask = SPECIAL_TOKENS
    template = processors.TemplateProcessing(
        single=f"{cls} $A {sep}",
        pair=f"{cls} $A {sep} $B:1 {sep}:1",
        special_tokens=[(token, backend.token_to_id(token)) for token in (cls, sep)],
    )
    # A token's offsets leave out its leading space, and a mask stands for a word together with that space.
    trim = processors.ByteLevel(add_prefix_space=False, trim_offsets=True)
    backend.post_processor = processors.Sequence([trim, template]) if keeps_spaces else template
    mask_token = AddedToken(mask, lstrip=keeps_spaces, special=True, normalized=False)
    backend.add_special_tokens([pad, unknown, cls, sep, mask_token])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        pad_token=pad,
        unk_token=unknown,
        cls_token=cls,
        sep_token=sep,
        mask_token=mask_token,
    )
