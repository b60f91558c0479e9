"""Fill the holes in a vocabulary: the ids that belong to no token, such as that of a repeated line in vocab.txt.

`tokenizers` numbers an added token by counting the vocabulary, so after a hole it would reuse an existing id.
"""

import json

from tokenizers import Tokenizer, models


def filled_vocabulary(backend: Tokenizer) -> dict[str, int] | None:
    """Return the vocabulary with a placeholder in each hole, or None if it has no holes."""
    if isinstance(backend.model, models.Unigram):  # its vocabulary is a list, in which a repeat still counts
        return None
    vocab: dict[str, int] = backend.get_vocab(with_added_tokens=False)
    holes = set(range(max(vocab.values(), default=0))).difference(vocab.values())
    return vocab | {_placeholder(hole): hole for hole in holes} if holes else None


def with_holes_filled(backend: Tokenizer) -> Tokenizer:
    if (vocab := filled_vocabulary(backend)) is None:
        return backend
    parts = json.loads(backend.to_str())
    parts["model"]["vocab"] = vocab
    filled: Tokenizer = Tokenizer.from_str(json.dumps(parts))
    return filled


def without_placeholders(vocab: dict[str, int]) -> dict[str, int]:
    return {token: number for token, number in vocab.items() if token != _placeholder(number)}


def _placeholder(number: int) -> str:
    return f"[unused id {number}]"  # no text gives this token, because text is split at spaces
