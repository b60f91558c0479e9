"""From a document's text to its token ids."""

from array import array

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

_MOST_WORDS, _LONGEST_WORD = 500_000, 32  # about 80 MB


class TextEncoder:
    """It cuts nothing off, and to it "[SEP]" in a document is only text. Ids come as the bytes of an array."""

    def __init__(self, tokenizer_json: str, vocab_size: int) -> None:
        self.tokenizer: Tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True
        self.typecode = "H" if vocab_size <= 2**16 else "I"
        self._words = _KnownWords(self) if _spaces_separate(self.tokenizer) else None

    def ids(self, text: str) -> bytes:
        if self._words is None:
            return self.ids_afresh(text)
        return b"".join(map(self._words.__getitem__, text.split(" ")))

    def ids_afresh(self, text: str) -> bytes:
        (encoding,) = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return array(self.typecode, encoding.ids).tobytes()

    def ids_and_offsets(self, text: str) -> tuple[bytes, list[tuple[int, int]]]:
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        return array(self.typecode, encoding.ids).tobytes(), encoding.offsets


class _KnownWords(dict[str, bytes]):
    """Most words of a text have been seen before, and looking one up is many times faster than tokenizing it."""

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder

    def __missing__(self, word: str) -> bytes:
        if len(self) >= _MOST_WORDS:
            self.clear()
        ids = self._encoder.ids_afresh(word)
        if len(word) <= _LONGEST_WORD:
            self[word] = ids
        return ids


def _spaces_separate(tokenizer: Tokenizer) -> bool:
    """Whether the tokens between two spaces are the same in any text, as with BERT's tokenizers."""
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(tokenizer.model, models.WordPiece)
        and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
    )
