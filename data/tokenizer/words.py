"""Find the tokens that start a word, using only the vocabulary."""

import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Flags = NDArray[np.bool_]


class WordRule:
    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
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
        # Other tokenizers each mark spaces differently. Decoding a token after another reveals any leading space.
        anchor = tokenizer.encode("a", add_special_tokens=False).ids
        skip = len(tokenizer.decode(anchor))
        texts = [text[skip:] or "." for text in tokenizer.decode_batch([[*anchor, token] for token in range(size)])]
        self._joins_left = np.array([_is_in_a_word(text[0]) for text in texts])
        self._joins_right = np.array([text == " " or _is_in_a_word(text[-1]) for text in texts])

    def starts(self, tokens: NDArray[Any]) -> Flags:
        joined: Flags = self._joins_left[tokens]
        joined[1:] &= self._joins_right[tokens[:-1]]
        return ~joined


def _is_in_a_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character == "\ufffd"  # U+FFFD is a partial character
