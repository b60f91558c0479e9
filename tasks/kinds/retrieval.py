"""Score a search for the nearest vectors by recall and nDCG."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...common.errors import UserError
from .kind import Scored

DEPTH = 10
_SIMILARITIES = 2**24  # that are held in memory at once
_GAINS = 1 / np.log2(np.arange(DEPTH) + 2)


def unit_vectors(vectors: Sequence[Any]) -> NDArray[np.float32]:
    matrix = np.array(vectors, dtype=np.float32)
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(min=1e-12))


def score_retrieval(queries: list[tuple[str, set[str]]], documents: list[str], vectors: Mapping[Any, Any]) -> Scored:
    """Each query comes with its relevant documents. It never finds itself, and counts once, if it has any other."""
    matrix, step = unit_vectors([vectors[text] for text in documents]), max(1, _SIMILARITIES // len(documents))
    found: list[list[int]] = []
    for start in range(0, len(queries), step):
        similarities = unit_vectors([vectors[text] for text, _ in queries[start : start + step]]) @ matrix.T
        found += torch.from_numpy(similarities).topk(min(DEPTH + 1, len(documents))).indices.tolist()
    by_query, errors, details = {}, [], []
    for (query, relevant), indices in zip(queries, found, strict=True):
        nearest = [documents[index] for index in indices if documents[index] != query][:DEPTH]
        hits, possible = [text in relevant for text in nearest], len(relevant) - (query in relevant)
        if possible:
            by_query[query] = (_GAINS[: len(hits)] @ hits / _GAINS[:possible].sum(), hits[0], any(hits))
        errors.append(float([*hits, True].index(True)) if possible else 0.0)
        details.append({"nearest": nearest[0] if nearest else ""})
    if not by_query:
        raise UserError(
            "No text of the scored rows has another that matches it. Give a file with more, as --dev or --data."
        )
    means = np.mean(list(by_query.values()), axis=0)
    scores = dict(zip((f"ndcg@{DEPTH}", "recall@1", f"recall@{DEPTH}"), means.tolist(), strict=True))
    return Scored(scores, errors, counts={"queries": len(by_query), "documents": len(documents)}, details=details)
