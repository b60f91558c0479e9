"""Cluster short texts by their meaning, and find the phrases that set each cluster apart."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from ..common.errors import UserError
from ..data.chinese import CHINESE, chinese_extra

ENGLISH_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TEXTS = 100_000
MAX_LINKED = 5_000  # texts; linking takes quadratic memory, so the others only join the clusters that these form
SMALLEST_CLUSTER = 3
# Two groups merge while their mean distance is below this fraction of that of all texts, which suits any embedder.
CLOSE = 0.42
PHRASES, PHRASE_CHARACTERS = 5, 500
_WORD = re.compile(rf"[{CHINESE}]|[^\W{CHINESE}]+(?:['’]\w+)?|\S")
_CHINESE_FILLERS = ("你好", "您好", "请问", "麻烦", "谢谢", "什么", "怎么", "一下", "我要", "我想")


class Cluster(NamedTuple):
    members: list[int]  # the indices of its texts, the most typical first
    phrases: list[str]


def default_embedder(texts: Sequence[str]) -> str:
    letters = [character for text in texts for character in text[:200] if character.isalpha()]
    return ENGLISH_EMBEDDER if sum(map(str.isascii, letters)) >= 0.99 * len(letters) else MULTILINGUAL_EMBEDDER


def find_clusters(texts: Sequence[str], embed: Callable[[list[str]], NDArray[np.float32]]) -> list[Cluster]:
    """Return the clusters, largest first. A text that is like no other is in none."""
    if len(texts) > MAX_TEXTS:
        raise UserError(f"There are more than {MAX_TEXTS:,} queries. Give a sample of them.")
    indices = defaultdict(list)
    for index, text in enumerate(texts):
        indices[" ".join(text.split())].append(index)
    distinct = sorted(indices.keys() - {""})
    groups = _groups(embed(distinct), np.array([len(indices[text]) for text in distinct])) if distinct[1:] else []
    if not groups:
        raise UserError(
            f"No {SMALLEST_CLUSTER} of the {len(texts):,} queries are alike, and unlike the rest. Collect more."
        )
    groups.sort(key=lambda group: -sum(len(indices[distinct[at]]) for at in group))
    everywhere = Counter(phrase for text in distinct for phrase in {*_phrases(text)})
    return [
        Cluster(
            [index for at in group for index in indices[distinct[at]]],
            _key_phrases([distinct[at] for at in group], everywhere),
        )
        for group in groups
    ]


def _groups(vectors: NDArray[np.float32], counts: NDArray[np.int64]) -> list[list[int]]:
    """Link a sample by average linkage. Each other vector joins the nearest group, if that is close enough."""
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    limit = CLOSE * float(1 - np.square(vectors.mean(axis=0)).sum())
    sample, numbers = (
        np.sort(np.random.default_rng(0).permutation(len(vectors))[:MAX_LINKED]),
        np.full(len(vectors), -1),
    )
    linkage = AgglomerativeClustering(None, metric="precomputed", linkage="average", distance_threshold=max(0, limit))
    numbers[sample] = linkage.fit_predict((1 - vectors[sample] @ vectors[sample].T).clip(min=0))
    large = np.flatnonzero(np.bincount(numbers[sample], counts[sample]) >= SMALLEST_CLUSTER)
    if not len(large):
        return []
    means = np.stack([vectors[numbers == number].mean(axis=0) for number in large])
    for index in np.flatnonzero(~np.isin(numbers, large)):
        distances = 1 - means @ vectors[index]
        numbers[index] = large[distances.argmin()] if distances.min() < limit else -1
    members = (np.flatnonzero(numbers == number) for number in large)
    return [
        inside[np.argsort(-vectors[inside] @ mean, kind="stable")].tolist()
        for inside, mean in zip(members, means, strict=True)
    ]


def _key_phrases(texts: list[str], everywhere: Counter[str]) -> list[str]:
    """Prefer phrases that many of these texts have and few others, and then the longer ones."""
    counts = Counter(phrase for text in texts for phrase in dict.fromkeys(_phrases(text)))

    def merit(phrase: str) -> float:
        return counts[phrase] * math.sqrt(counts[phrase] / everywhere[phrase]) * (1 + len(_WORD.findall(phrase)) / 4)

    chosen: list[str] = []
    for phrase in sorted(
        (phrase for phrase, count in counts.items() if count >= min(2, len(texts))), key=merit, reverse=True
    ):
        if len(chosen) < PHRASES and not any({*_WORD.findall(phrase)} & {*_WORD.findall(other)} for other in chosen):
            chosen.append(phrase)
    return chosen


def _phrases(text: str) -> Iterator[str]:
    """Yield runs of up to three words that begin and end with a content word."""
    text = text[:PHRASE_CHARACTERS].lower()
    if re.search(f"[{CHINESE}]", text):
        spans = [(start, end) for word, start, end in chinese_extra("rjieba").tokenize(text) if word.strip()]
    else:
        spans = [word.span() for word in _WORD.finditer(text)]
    for first in range(len(spans)):
        for last in range(first, min(first + 3, len(spans))):
            words = [re.split("['’]", text[start:end])[0] for start, end in spans[first : last + 1]]
            if all(word[:1].isalnum() for word in words) and not (_is_filler(words[0]) or _is_filler(words[-1])):
                yield text[spans[first][0] : spans[last][1]]


def _is_filler(word: str) -> bool:
    return word in ENGLISH_STOP_WORDS or word in _CHINESE_FILLERS or len(word) == 1
