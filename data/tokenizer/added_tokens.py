"""Add a domain vocabulary to a tokenizer. The added tokens get ids after the existing ones."""

import re
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from ...common.errors import UserError
from ..chinese import is_chinese
from ..readers.records import Fault, read_lines
from .cleaning import NO_CLEANING
from .holes import with_holes_filled, without_placeholders
from .load import cleaning_of, parsed_json, plain_backend, record_cleaning

MAX_WORDS, MAX_WORD_LENGTH = 100_000, 100
LIST_HEADER = "# One word or phrase per line. Delete those that do not belong to your domain, and add missing ones.\n"


def read_word_list(path: Path) -> list[str]:
    words: list[str] = []
    for number, line in read_lines(path, "utf-8"):
        if isinstance(line, Fault):
            raise UserError(f"{path}, line {number}: not UTF-8 text. Save the list as UTF-8.")
        word = line.strip().rstrip(",;").strip()  # a spreadsheet exports empty cells as trailing separators
        word = word[1:-1].replace('""', '"').strip() if len(word) > 1 and word[0] == word[-1] == '"' else word
        if not word or word.startswith("# "):
            continue
        if "\t" in word or len(word) > MAX_WORD_LENGTH or len(words) == MAX_WORDS:
            raise UserError(
                f"{path}, line {number}: a list has one column of at most {MAX_WORDS:,} words or phrases, "
                f"of up to {MAX_WORD_LENGTH} characters each."
            )
        words.append(" ".join(word.split()))
    return words


def pieces_of(tokenizer: Tokenizer, word: str) -> list[int]:
    """Tokenize a word as it appears in running text: after a space, unless it is Chinese."""
    return list(tokenizer.encode(word if is_chinese(word).any() else f" {word}", add_special_tokens=False).ids)


def with_added_tokens(
    tokenizer: PreTrainedTokenizerFast, words: list[str]
) -> tuple[PreTrainedTokenizerFast, list[str]]:
    """Return an extended copy of the tokenizer and the words added. Words that are already one token are skipped."""
    backend, cleaning = with_holes_filled(plain_backend(tokenizer)), cleaning_of(tokenizer)
    marks_spaces = not isinstance(backend.model, models.WordPiece)
    tokens: dict[str, AddedToken] = {}
    for word in map(cleaning, words):
        chinese = bool(is_chinese(word).any())
        if not chinese and backend.normalizer:
            word = backend.normalizer.normalize_str(word).strip()
        ids = pieces_of(backend, word)
        if backend.token_to_id(word) is None and (len(ids) > 1 or ids == [tokenizer.unk_token_id]):
            # Chinese has no word boundaries. Normalised tokens are matched second, so 细胞 would otherwise hide T细胞.
            tokens[word] = AddedToken(
                word, single_word=not chinese, normalized=not chinese, lstrip=marks_spaces and not chinese
            )
    backend.add_tokens(list(tokens.values()))
    if spaced := [re.escape(word) for word, token in tokens.items() if token.lstrip]:
        # These tokens absorb the preceding space, which would otherwise be a token of its own. Decoding restores it.
        backend.decoder = decoders.Sequence(
            [decoders.Replace(Regex(rf"\A(?=(?:{'|'.join(spaced)})\z)"), " "), backend.decoder]
        )
    # The generic class loads tokenizer.json unchanged, whereas a model-specific class would rebuild the decoder.
    extended = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=tokenizer.model_max_length,
        model_input_names=tokenizer.model_input_names,
        extra_special_tokens=tokenizer.extra_special_tokens,
        **tokenizer.special_tokens_map,
    )
    record_cleaning(extended, cleaning)
    return extended, list(tokens)


def pieces_of_added_tokens(old: PreTrainedTokenizerFast, new: PreTrainedTokenizerFast) -> list[list[int]] | None:
    """List the pieces in `old` of each token that `new` adds. Return None unless `new` is `old` plus added tokens."""
    backend = plain_backend(old)
    before, after = parsed_json(old), parsed_json(new)
    size, vocab = max(old.get_vocab().values()) + 1, new.get_vocab()
    new_tokens = sorted((number, token) for token, number in vocab.items() if number >= size)
    same = (
        all(before[part] == after[part] for part in ("normalizer", "pre_tokenizer", "model"))
        and without_placeholders(old.get_vocab()).items() <= vocab.items()
        and [number for number, _ in new_tokens] == list(range(size, size + len(new_tokens)))
        and cleaning_of(old) in (NO_CLEANING, cleaning_of(new))
    )
    return [pieces_of(backend, token) or [old.mask_token_id] for _, token in new_tokens] if same else None
