"""Tell from a WordPiece vocabulary whether its text kept its capitals and accents."""

import unicodedata
from collections.abc import Iterable

_MIN_FRACTION = 0.01  # an uncased vocabulary may hold a few stray capitals; BERT's cased ones have 23% and 31%


def casing_options(vocab: Iterable[str]) -> dict[str, bool]:
    """Return the options of a BERT tokenizer that must differ from its defaults, which drop case and accents."""
    # Tokens such as [CLS] and <S> are in capitals in any vocabulary.
    words = [word for token in vocab if (word := token.removeprefix("##")).isalpha()]
    if _common([word != word.lower() for word in words if word.lower() != word.upper()]):
        return {"do_lower_case": False}
    # Stripping accents decomposes the text, so it would also hide tokens in Hangul or with Japanese voicing marks.
    if _common([not unicodedata.is_normalized("NFD", word) for word in words]):
        return {"strip_accents": False}
    return {}


def _common(flags: list[bool]) -> bool:
    return sum(flags) > _MIN_FRACTION * len(flags)
