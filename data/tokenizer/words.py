"""Find the tokens that start a word, using only the vocabulary."""

import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Flags = NDArray[np.bool_]

# In text without spaces, such as Thai or DNA, a longer run of letters is not a word, and is cut every few tokens.
MAX_WORD_CHARACTERS, CUT_TOKENS = 30, 3


class WordRule:
    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._characters: NDArray[np.int64] | None = None  # of each token, if long runs are to be cut
        if prefix := getattr(tokenizer.model, "continuing_subword_prefix", None):
            pieces = (tokenizer.id_to_token(token) or "" for token in range(size))
            self._joins_left = np.array([piece.startswith(prefix) for piece in pieces])
            self._joins_right = np.ones(size, dtype=bool)
            return
        if suffix := getattr(tokenizer.model, "end_of_word_suffix", None):
            whole = tokenizer.get_added_tokens_decoder()
            ends = [token in whole or (tokenizer.id_to_token(token) or "").endswith(suffix) for token in range(size)]
            self._joins_left = np.array([token not in whole for token in range(size)])
            self._joins_right = ~np.array(ends)
            return
        texts = [text or "." for text in token_texts(tokenizer, size)]
        self._characters = np.array(list(map(len, texts)))
        self._joins_left = np.array([_is_in_a_word(text[0]) for text in texts])
        self._joins_right = np.array([text == " " or _is_in_a_word(text[-1]) for text in texts])

    def starts(self, tokens: NDArray[Any]) -> Flags:
        joined: Flags = self._joins_left[tokens]
        joined[1:] &= self._joins_right[tokens[:-1]]
        if self._characters is not None:
            edges = np.concatenate(([0], np.flatnonzero(~joined), [len(joined)]))
            before = np.concatenate(([0], self._characters[tokens].cumsum()))
            for run in np.flatnonzero(np.diff(before[edges]) > MAX_WORD_CHARACTERS):
                joined[edges[run] : edges[run + 1] : CUT_TOKENS] = False
        return ~joined


def token_texts(tokenizer: Tokenizer, size: int) -> list[str]:
    """Return each token's text with any leading space, which decoding it after another token reveals."""
    anchor = tokenizer.encode("a", add_special_tokens=False).ids
    skip = len(tokenizer.decode(anchor))
    return [text[skip:] for text in tokenizer.decode_batch([[*anchor, token] for token in range(size)])]


def _is_in_a_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character == "\ufffd"  # U+FFFD is a partial character
