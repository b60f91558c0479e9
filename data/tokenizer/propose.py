"""Propose a domain vocabulary: words that are typical of a text and that a tokenizer splits into many pieces."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from transformers import PreTrainedTokenizerFast

from ..chinese import CHINESE, chinese_extra
from ..readers.sample import sample_documents
from ..settings import Source
from .added_tokens import pieces_of
from .cleaning import Cleaning
from .load import cleaning_of, load_tokenizer, plain_backend, record_cleaning

SAMPLE_CHARACTERS = 10_000_000
MAX_NGRAM, MAX_CHINESE_LENGTH, MAX_WORD_LENGTH = 3, 8, 40
COHESION = 0.3  # a compound must account for this fraction of the uses of each of its words
SUBSUMED = 0.8  # a word is not proposed if this fraction of its uses falls within one compound
_RUNS = re.compile(rf"([{CHINESE}]+)|(?<!\w)([^\W\d_{CHINESE}][^\W_{CHINESE}]+)|(?<=[{CHINESE}])([A-Za-z][A-Za-z0-9]+)")

Words = tuple[str, ...]


class Proposal(NamedTuple):
    word: str
    uses: int
    pieces: list[str]
    score: float


def propose_words(documents: list[str], tokenizer: PreTrainedTokenizerFast, min_uses: int) -> list[Proposal]:
    """Rank candidate words, best first, by TF-IDF times the number of tokens that each use would save."""
    backend = plain_backend(tokenizer)
    uses: Counter[Words] = Counter()
    document_counts: Counter[Words] = Counter()
    for text in documents:
        found = Counter(_candidates(text))
        uses.update(found)
        document_counts.update(found.keys())
    compounds = [words for words, count in uses.items() if count >= min_uses and _is_compound(words, uses)]
    subsumed = {part for words in compounds for part in _shorter_ngrams(words) if uses[words] >= SUBSUMED * uses[part]}
    word_uses: Counter[str] = Counter()
    word_documents: Counter[str] = Counter()
    for words in {*compounds, *(words for words in uses if len(words) == 1)} - subsumed:
        word = "".join(words)
        if backend.normalizer and not re.match(f"[{CHINESE}]", word):
            word = backend.normalizer.normalize_str(
                word
            )  # an uncased tokenizer merges all capitalisations into one word
        word_uses[word] += uses[words]
        word_documents[word] += document_counts[words]
    proposals = []
    for word, count in word_uses.items():
        if count >= min_uses and 1 < len(word) <= MAX_WORD_LENGTH and backend.token_to_id(word) is None:
            ids = pieces_of(backend, word)
            if tokens_saved := len(ids) - 1 + ids.count(tokenizer.unk_token_id):
                idf = math.log((1 + len(documents)) / min(len(documents), word_documents[word]))
                pieces = [backend.id_to_token(piece) or "" for piece in ids]
                proposals.append(Proposal(word, count, pieces, count * idf * tokens_saved))
    return sorted(proposals, key=lambda proposal: (-proposal.score, proposal.word))


def _is_compound(words: Words, uses: Counter[Words]) -> bool:
    """Accept words as a compound if they often occur together, or if one of two rarely occurs without the other."""
    fractions = [uses[words] / uses[(word,)] for word in words]
    return len(words) > 1 and (min(fractions) >= COHESION or (len(words) == 2 and max(fractions) >= SUBSUMED))


def _candidates(text: str) -> Iterator[Words]:
    """Yield each word, and short n-grams of Chinese words, since the segmenter's dictionary lacks most domain words."""
    for chinese, *word in _RUNS.findall(text):
        if not chinese:
            yield ("".join(word),)
            continue
        # The dictionary is in Simplified Chinese, whose word boundaries also hold for the Traditional text.
        simplified = Cleaning(simplified=True)(chinese)
        spans = chinese_extra("rjieba").tokenize(simplified if len(simplified) == len(chinese) else chinese)
        words = tuple(chinese[start:stop] for _, start, stop in spans)
        for size in range(1, MAX_NGRAM + 1):
            ngrams = (words[start : start + size] for start in range(len(words) - size + 1))
            yield from (ngram for ngram in ngrams if sum(map(len, ngram)) <= MAX_CHINESE_LENGTH)


def _shorter_ngrams(words: Words) -> Iterator[Words]:
    return (words[start : start + size] for size in range(1, len(words)) for start in range(len(words) - size + 1))


def open_with_sample(name: str, cleaning: Cleaning, source: Source) -> tuple[PreTrainedTokenizerFast, list[str]]:
    """Return a tokenizer, and a sample of documents that are normalised by its cleaning steps."""
    tokenizer = load_tokenizer(name)
    record_cleaning(tokenizer, cleaning)
    return tokenizer, list(map(cleaning_of(tokenizer), sample_documents(source, SAMPLE_CHARACTERS)))


def count_tokens(documents: list[str], tokenizer: PreTrainedTokenizerFast) -> Counter[int]:
    encodings = plain_backend(tokenizer).encode_batch_fast(documents, add_special_tokens=False)
    return Counter(chain.from_iterable(encoding.ids for encoding in encodings))


def describe_saving(documents: list[str], old: Counter[int], new: Counter[int]) -> str:
    before, after = old.total(), new.total()
    saving = f"{before - after:,} of {before:,} tokens ({1 - after / before:.1%})"
    return f"In {len(documents):,} documents they save {saving}."
