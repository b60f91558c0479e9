"""Express each token of a new vocabulary in the tokens of an old one, so that embeddings can be carried over."""

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from ..chinese import is_chinese
from .load import document_backend, plain_backend
from .words import token_texts

_ROLES = ("pad", "cls", "sep", "mask", "unk")
_PARTIAL_CHARACTER = "\ufffd"


def pieces_of_vocabulary(old: PreTrainedTokenizerFast, new: PreTrainedTokenizerFast) -> list[list[int]]:
    """List the old ids for each new id. A token that both have gets one id, and one with no known piece the unknown's.

    Tokens are compared by their text, because WordPiece, BPE and Unigram each mark the start of a word differently.
    """
    encoder, old_vocab, new_backend = document_backend(old), old.get_vocab(), plain_backend(new)
    old_ids = {text: number for number, text in reversed(list(enumerate(_texts(old)))) if text}
    same_kind = type(encoder.model) is type(new_backend.model)
    unknown = old.mask_token_id if old.unk_token_id is None else old.unk_token_id
    pieces, continues = [], isinstance(new_backend.model, models.WordPiece)
    for number, text in enumerate(_texts(new)):
        token = new_backend.id_to_token(number) or ""
        if same_kind and token in old_vocab:
            found = [old_vocab[token]]
        elif _PARTIAL_CHARACTER in text:
            found = []
        else:
            found = _pieces_of(text or token, old_ids, encoder, continues)
        pieces.append([one for one in found if one != old.unk_token_id] or [unknown])
    for role in _ROLES:
        if None not in (ids := [getattr(tokenizer, f"{role}_token_id") for tokenizer in (new, old)]):
            pieces[ids[0]] = ids[1:]
    return pieces


def _texts(tokenizer: PreTrainedTokenizerFast) -> list[str]:
    """Chinese has no spaces, although WordPiece decodes each character with one."""
    texts = token_texts(plain_backend(tokenizer), max(tokenizer.get_vocab().values()) + 1)
    spaces_chinese = isinstance(tokenizer.backend_tokenizer.model, models.WordPiece)
    return [text[1:] if spaces_chinese and text[:1] == " " and is_chinese(text).any() else text for text in texts]


def _pieces_of(text: str, old_ids: dict[str, int], encoder: Tokenizer, continues: bool) -> list[int]:
    """`continues` says that a text without a leading space is always the rest of a word."""
    if not continues and text[:1].isupper() and f" {text}" in old_ids and text not in old_ids:
        return [old_ids[f" {text}"]]  # the first word of a line
    if text in old_ids:
        return [old_ids[text]]
    if text[:1].isalnum() and (found := _longest_first(text, old_ids) or _longest_first(text.lower(), old_ids)):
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
