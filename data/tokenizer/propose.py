"""Find the words that are typical of a text and that a tokenizer splits badly."""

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
MOST_PARTS, LONGEST_CHINESE, LONGEST_WORD = 3, 8, 40
COHESION = 0.3  # a compound must account for this share of the uses of each of its words
SUBSUMED = 0.8  # a word is not proposed if this share of its uses is in one compound
_RUNS = re.compile(rf"([{CHINESE}]+)|(?<!\w)([^\W\d_{CHINESE}][^\W_{CHINESE}]+)|(?<=[{CHINESE}])([A-Za-z][A-Za-z0-9]+)")

Words = tuple[str, ...]


class Proposal(NamedTuple):
    term: str
    uses: int
    pieces: list[str]
    score: float


def propose_words(documents: list[str], tokenizer: PreTrainedTokenizerFast, fewest_uses: int) -> list[Proposal]:
    """Best first, by TF-IDF times the tokens that each use would save."""
    backend = plain_backend(tokenizer)
    uses: Counter[Words] = Counter()
    spread: Counter[Words] = Counter()
    for text in documents:
        found = Counter(_candidates(text))
        uses.update(found)
        spread.update(found.keys())
    compounds = [words for words, count in uses.items() if count >= fewest_uses and _hold_together(words, uses)]
    subsumed = {part for words in compounds for part in _parts(words) if uses[words] >= SUBSUMED * uses[part]}
    term_uses: Counter[str] = Counter()
    term_spread: Counter[str] = Counter()
    for words in {*compounds, *(words for words in uses if len(words) == 1)} - subsumed:
        term = "".join(words)
        if backend.normalizer and not re.match(f"[{CHINESE}]", term):
            term = backend.normalizer.normalize_str(term)  # an uncased tokenizer has one term for all spellings
        term_uses[term] += uses[words]
        term_spread[term] += spread[words]
    proposals = []
    for term, count in term_uses.items():
        if count >= fewest_uses and 1 < len(term) <= LONGEST_WORD and backend.token_to_id(term) is None:
            ids = pieces_of(backend, term)
            if badness := len(ids) - 1 + ids.count(tokenizer.unk_token_id):
                rarity = math.log((1 + len(documents)) / min(len(documents), term_spread[term]))
                proposals.append(
                    Proposal(term, count, [backend.id_to_token(piece) or "" for piece in ids], count * rarity * badness)
                )
    return sorted(proposals, key=lambda proposal: (-proposal.score, proposal.term))


def _hold_together(words: Words, uses: Counter[Words]) -> bool:
    """They mostly come together, or one of two hardly ever comes alone."""
    shares = [uses[words] / uses[(word,)] for word in words]
    return len(words) > 1 and (min(shares) >= COHESION or (len(words) == 2 and max(shares) >= SUBSUMED))


def _candidates(text: str) -> Iterator[Words]:
    """A dictionary of Chinese knows few terms of a domain, so words that follow each other are candidates too."""
    for chinese, *word in _RUNS.findall(text):
        if not chinese:
            yield ("".join(word),)
            continue
        # The dictionary is of Simplified Chinese, which has the same words at the same places.
        simplified = Cleaning(simplified=True)(chinese)
        places = chinese_extra("rjieba").tokenize(simplified if len(simplified) == len(chinese) else chinese)
        words = tuple(chinese[start:stop] for _, start, stop in places)
        for size in range(1, MOST_PARTS + 1):
            runs = (words[start : start + size] for start in range(len(words) - size + 1))
            yield from (run for run in runs if sum(map(len, run)) <= LONGEST_CHINESE)


def _parts(words: Words) -> Iterator[Words]:
    return (words[start : start + size] for size in range(1, len(words)) for start in range(len(words) - size + 1))


def open_with_sample(name: str, cleaning: Cleaning, source: Source) -> tuple[PreTrainedTokenizerFast, list[str]]:
    """Return a tokenizer, and a sample of documents that are cleaned as it asks."""
    tokenizer = load_tokenizer(name)
    record_cleaning(tokenizer, cleaning)
    return tokenizer, list(map(cleaning_of(tokenizer), sample_documents(source, SAMPLE_CHARACTERS)))


def count_tokens(documents: list[str], tokenizer: PreTrainedTokenizerFast) -> Counter[int]:
    encodings = plain_backend(tokenizer).encode_batch_fast(documents, add_special_tokens=False)
    return Counter(chain.from_iterable(encoding.ids for encoding in encodings))


def describe_saving(documents: list[str], old: Counter[int], new: Counter[int]) -> str:
    before, after = old.total(), new.total()
    return (
        f"In {len(documents):,} documents they save {before - after:,} of {before:,} tokens ({1 - after / before:.1%})."
    )
