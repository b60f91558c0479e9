"""Express each token of a new vocabulary in the tokens of an old one, so that embeddings can be carried over."""

import re

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from ..chinese import CHINESE
from .load import document_backend, plain_backend
from .words import token_texts

_ROLES = ("pad", "cls", "sep", "mask", "unk")
_IN_A_WORD = re.compile(rf"[^\W_{CHINESE}]|[\u0300-\u036f\u0900-\u0eff]")  # a letter, a digit or a combining mark
_FOLLOWS_NO_SPACE = re.compile(rf" ([{CHINESE}]|[^\w(\[{{$£€“‘«#])")
_PARTIAL_CHARACTER = "\ufffd"


def pieces_of_vocabulary(old: PreTrainedTokenizerFast, new: PreTrainedTokenizerFast) -> list[list[int]]:
    """List the old ids for each new id. A token that both have gets one id, and one with no known piece the unknown's.

    Tokens are compared by their text, because WordPiece, BPE and Unigram each mark the start of a word differently.
    """
    encoder, old_vocab, new_backend, old_texts = document_backend(old), old.get_vocab(), plain_backend(new), _texts(old)
    old_ids = {text: number for number, text in reversed(list(enumerate(old_texts))) if text}
    same_kind = type(encoder.model) is type(new_backend.model)
    unknown = old.mask_token_id if old.unk_token_id is None else old.unk_token_id
    pieces = []
    for number, text in enumerate(_texts(new)):
        token = new_backend.id_to_token(number) or ""
        if same_kind and token in old_vocab:
            found = [old_vocab[token]]
        elif _PARTIAL_CHARACTER in text:
            found = []
        else:
            # Without a mark of its own, a capitalised token is rather the first word of a line than the rest of a word.
            starts_a_line = text[:1].isupper() and not _is_wordpiece(new_backend)
            found = _pieces_of(text or token, old_ids, encoder, starts_a_line)
            found = [one for one in found if old_texts[one] != " "] or found
        pieces.append([one for one in found if one != old.unk_token_id] or [unknown])
    for role in _ROLES:
        if None not in (ids := [getattr(tokenizer, f"{role}_token_id") for tokenizer in (new, old)]):
            pieces[ids[0]] = ids[1:]
    return pieces


def _is_wordpiece(tokenizer: Tokenizer) -> bool:
    return isinstance(tokenizer.model, models.WordPiece)


def _texts(tokenizer: PreTrainedTokenizerFast) -> list[str]:
    """WordPiece decodes Chinese characters and punctuation with a space, which most of them do not have in a text."""
    backend = plain_backend(tokenizer)
    texts = token_texts(backend, max(tokenizer.get_vocab().values()) + 1)
    return [text[1:] if _is_wordpiece(backend) and _FOLLOWS_NO_SPACE.fullmatch(text) else text for text in texts]


def _pieces_of(text: str, old_ids: dict[str, int], encoder: Tokenizer, starts_a_line: bool) -> list[int]:
    continues_a_word = bool(_IN_A_WORD.match(text)) and not starts_a_line
    if text in old_ids and (continues_a_word or not _is_wordpiece(encoder)):  # WordPiece never uses a row such as "##,"
        return [old_ids[text]]
    if continues_a_word and f" {text}" in old_ids:
        return [old_ids[f" {text}"]]
    if continues_a_word and (found := _longest_first(text, old_ids) or _longest_first(text.lower(), old_ids)):
        return found
    return list(encoder.encode(text, add_special_tokens=False).ids)


def _longest_first(text: str, old_ids: dict[str, int]) -> list[int]:
    """Spell the rest of a word in old tokens that also continue a word. Return nothing if they cannot spell it."""
    found: list[int] = []
    while text:
        size = next((size for size in range(len(text), 0, -1) if text[:size] in old_ids), 0)
        if not size:
            return []
        found, text = [*found, old_ids[text[:size]]], text[size:]
    return found
