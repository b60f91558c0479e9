"""Terms of a domain as new tokens, after the ids that a tokenizer already has."""

import re
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from ...common.errors import UserError
from ..chinese import is_chinese
from ..readers.records import Fault, read_lines
from .cleaning import NO_CLEANING
from .load import cleaning_of, parts_of, plain_backend, record_cleaning

MOST_TERMS, LONGEST_TERM = 100_000, 100
LIST_HEADER = "# One term on each line. Delete what is no term of your domain, and add what is missing.\n"


def read_word_list(path: Path) -> list[str]:
    terms: list[str] = []
    for number, line in read_lines(path, "utf-8"):
        if isinstance(line, Fault):
            raise UserError(f"{path}, line {number}: not a line of UTF-8 text. Save the list as such.")
        term = line.strip().rstrip(",;").strip()  # a spreadsheet's empty cells
        term = term[1:-1].replace('""', '"').strip() if len(term) > 1 and term[0] == term[-1] == '"' else term
        if not term or term.startswith("# "):
            continue
        if "\t" in term or len(term) > LONGEST_TERM or len(terms) == MOST_TERMS:
            raise UserError(
                f"{path}, line {number}: a list has one column of at most {MOST_TERMS:,} terms, "
                f"of up to {LONGEST_TERM} characters each."
            )
        terms.append(" ".join(term.split()))
    return terms


def pieces_of(tokenizer: Tokenizer, term: str) -> list[int]:
    """As the term stands in running text."""
    return list(tokenizer.encode(term if is_chinese(term).any() else f" {term}", add_special_tokens=False).ids)


def with_added_tokens(
    tokenizer: PreTrainedTokenizerFast, terms: list[str]
) -> tuple[PreTrainedTokenizerFast, list[str]]:
    """A new tokenizer, and the terms that it has gained: not those that were one token already."""
    backend, cleaning = plain_backend(tokenizer), cleaning_of(tokenizer)
    marks_spaces = not isinstance(backend.model, models.WordPiece)
    tokens: dict[str, AddedToken] = {}
    for term in map(cleaning, terms):
        chinese = bool(is_chinese(term).any())
        if not chinese and backend.normalizer:
            term = backend.normalizer.normalize_str(term).strip()
        ids = pieces_of(backend, term)
        if backend.token_to_id(term) is None and (len(ids) > 1 or ids == [tokenizer.unk_token_id]):
            # Chinese has no edges of words. Normalised terms are looked for second, so 细胞 would hide T细胞.
            tokens[term] = AddedToken(
                term, single_word=not chinese, normalized=not chinese, lstrip=marks_spaces and not chinese
            )
    backend.add_tokens(list(tokens.values()))
    if spaced := [re.escape(term) for term, token in tokens.items() if token.lstrip]:
        # Such a term takes the space before it, which would else be a token. Decoding gives it back.
        backend.decoder = decoders.Sequence(
            [decoders.Replace(Regex(rf"\A(?=(?:{'|'.join(spaced)})\z)"), " "), backend.decoder]
        )
    # The general class loads tokenizer.json as it is. A model's own class would rebuild the decoder.
    grown = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=tokenizer.model_max_length,
        model_input_names=tokenizer.model_input_names,
        **tokenizer.special_tokens_map,
    )
    record_cleaning(grown, cleaning)
    return grown, list(tokens)


def pieces_of_added_tokens(old: PreTrainedTokenizerFast, new: PreTrainedTokenizerFast) -> list[list[int]] | None:
    """For each id that `new` has gained, its pieces in `old`. None unless `new` is `old` with added terms."""
    backend = plain_backend(old)
    before, after = parts_of(old), parts_of(new)
    size, vocab = max(old.get_vocab().values()) + 1, new.get_vocab()
    gained = sorted((number, token) for token, number in vocab.items() if number >= size)
    same = (
        all(before[part] == after[part] for part in ("normalizer", "pre_tokenizer", "model"))
        and old.get_vocab().items() <= vocab.items()
        and [number for number, _ in gained] == list(range(size, size + len(gained)))
        and cleaning_of(old) in (NO_CLEANING, cleaning_of(new))
    )
    return [pieces_of(backend, token) or [old.mask_token_id] for _, token in gained] if same else None
