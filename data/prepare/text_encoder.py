"""Encode a document's text as token ids, with a cache of words for speed."""

from array import array

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

_MAX_CACHED_WORDS, _MAX_WORD_LENGTH = 500_000, 32  # a full cache takes about 80 MB


class TextEncoder:
    """Never truncates, and treats "[SEP]" in a document as plain text. Ids are returned as the bytes of an array."""

    def __init__(self, tokenizer_json: str, vocab_size: int) -> None:
        self.tokenizer: Tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True
        self.typecode = "H" if vocab_size <= 2**16 else "I"
        self._cache = _WordCache(self) if _is_cacheable(self.tokenizer) else None

    def ids(self, text: str) -> bytes:
        if self._cache is None:
            return self.ids_uncached(text)
        return b"".join(map(self._cache.__getitem__, text.split(" ")))

    def ids_uncached(self, text: str) -> bytes:
        (encoding,) = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return array(self.typecode, encoding.ids).tobytes()

    def ids_and_offsets(self, text: str) -> tuple[bytes, list[tuple[int, int]]]:
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        return array(self.typecode, encoding.ids).tobytes(), encoding.offsets


class _WordCache(dict[str, bytes]):
    """Most words in a text are repeats, and looking one up is many times faster than tokenizing it."""

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder

    def __missing__(self, word: str) -> bytes:
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
        ids = self._encoder.ids_uncached(word)
        if len(word) <= _MAX_WORD_LENGTH:
            self[word] = ids
        return ids


def _is_cacheable(tokenizer: Tokenizer) -> bool:
    """Check that the text between two spaces tokenizes the same in any context, as it does with BERT's tokenizers."""
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(tokenizer.model, models.WordPiece)
        and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
    )
