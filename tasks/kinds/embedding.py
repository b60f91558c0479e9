"""Embeddings: a vector for each text, so that texts with a similar meaning have a high cosine similarity."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from ...common.errors import UserError
from ...data.readers.records import Record
from ..examples import Example, Prediction
from ..files.cells import as_label, as_number, as_text, is_empty, read_inputs
from ..files.columns import Columns, Table
from ..models.model_files import read_json
from ..models.spec import MODULES, Spec
from ..windows import Encoded, Output
from .kind import Kind, Scored
from .labels import with_merged_labels
from .retrieval import score_retrieval, unit_vectors

_VECTORS = ("embedding", "pair_embedding", "negative_embedding")


class Target(NamedTuple):
    """What the loss needs to know about one text of a training example."""

    column: int  # 0 for the text, 1 for its pair and 2 for its negative
    meanings: frozenset[str]  # a text that shares one of these is no negative of this one
    score: float | None


def _read_example(row: Record, columns: Columns) -> Example:
    if any(isinstance(row.fields.get(column), list) for column in (columns.pair, columns.negative)):
        raise ValueError("it has a list of texts, and needs a row for each of them")
    texts = filter(None, (columns.text, columns.pair, columns.negative))
    if not columns.label and (empty := [column for column in texts if is_empty(row.fields[column])]):
        raise ValueError(f"its {empty[0]} is empty")
    example = read_inputs(row, columns)
    if columns.negative:
        if not columns.pair or columns.label:
            raise ValueError("a negative goes with a text and its positive (data.pair), and without a label")
        return replace(example, negative=as_text(row.fields[columns.negative]))
    if not columns.label:
        return example
    label = row.fields[columns.label]
    if not columns.pair:
        return replace(example, label=as_label(label))
    if (score := as_number(int(label) if isinstance(label, bool) else label)) is None:
        raise ValueError(
            f"its {columns.label}, {str(label)[:40]!r}, is no score (if all pairs match, delete that column)"
        )
    return replace(example, label=score)


def _check_examples(table: Table, examples: list[Example]) -> list[Example]:
    if table.columns.label and len({example.label for example in examples}) == 1:
        advice = "If all pairs match, delete that column." if table.columns.pair else "Check data.label."
        raise UserError(f"In {table.name}, every row has the same {table.label}, which teaches nothing. {advice}")
    return examples if table.columns.pair else with_merged_labels(examples)


def _for_training(examples: list[Example], seed: int) -> list[Example]:
    """Pair each text of a class with another of that class."""
    if examples[0].pair is not None:
        return examples
    classes = defaultdict(list)
    for example in random.Random(seed).sample(examples, len(examples)):
        classes[example.label].append(example)
    return [replace(one, pair=group[index - 1].text) for group in classes.values() for index, one in enumerate(group)]


def _targets(example: Example, encoded: Encoded, label_ids: dict[str, int]) -> list[Target]:
    score = example.label if isinstance(example.label, float) else None
    shared = frozenset([example.label] if isinstance(example.label, str) else [example.text, example.pair or ""])
    meanings = (shared, shared, frozenset([example.negative or ""]))
    return [Target(column, meanings[column], score) for column in range(len(encoded.windows))]


def _loss(vectors: Tensor, targets: list[Target]) -> Tensor:
    from sentence_transformers.sentence_transformer import losses  # this import takes seconds
    from sentence_transformers.util import cos_sim

    model: Any = None  # the losses need it only to compute the vectors
    count = 1 + max(target.column for target in targets)
    columns, anchors = [vectors[column::count] for column in range(count)], targets[::count]
    if anchors[0].score is not None:
        scores = vectors.new_tensor([anchor.score for anchor in anchors])
        return losses.CoSENTLoss(model).compute_loss_from_embeddings(columns, scores)
    # The other rows of the batch are the negatives, except those of the same class or with a text in common.
    candidates = [target for column in range(1, count) for target in targets[column::count]]
    alike = torch.tensor([[bool(one.meanings & other.meanings) for other in candidates] for one in anchors])
    alike = (alike & ~torch.eye(*alike.shape, dtype=torch.bool)).to(vectors.device)
    ranking = losses.MultipleNegativesRankingLoss(
        model, similarity_fct=lambda a, b: cos_sim(a, b).masked_fill(alike, -1e3)
    )
    return ranking.compute_loss_from_embeddings(columns, torch.empty(0))


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    prediction: Prediction = {name: vector.tolist() for name, vector in zip(_VECTORS, output.windows, strict=False)}
    if example.pair is not None:
        prediction["similarity"] = float(np.dot(*unit_vectors(output.windows[:2])))
    return prediction | {"tokens": sum(len(window.ids) for window in output.encoded.windows), "confidence": None}


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    if isinstance(examples[0].label, float):
        truth, cosines = np.array([one.label for one in examples]), np.array([one["similarity"] for one in predictions])
        scores = {"spearman": stats.spearmanr(truth, cosines).statistic, "pearson": np.corrcoef(truth, cosines)[0, 1]}
        errors = np.abs(stats.rankdata(truth) - stats.rankdata(cosines)) / len(truth)
        return Scored(scores, errors.tolist(), details=[{"similarity": cosine} for cosine in cosines.tolist()])
    vectors, documents, relevant = dict[str, Any](), dict[str, None](), defaultdict(set)
    for example, prediction in zip(examples, predictions, strict=True):
        texts = (example.text, example.pair, example.negative)
        vectors |= {text: prediction[name] for text, name in zip(texts, _VECTORS, strict=True) if text is not None}
        match, *others = texts[:1] if example.pair is None else [text for text in texts[1:] if text is not None]
        documents |= dict.fromkeys((match, *others))
        relevant[_topic(example)].add(match)
    return score_retrieval([(one.text, relevant[_topic(one)]) for one in examples], list(documents), vectors)


def _topic(example: Example) -> object:
    return example.label if example.pair is None else example.text


def _correct(example: Example, answer: Any, spec: Spec) -> Example:
    raise UserError("An embedder takes no corrections.")


def _spec_of_config(config: Any) -> dict[str, Any] | None:
    has_head = "".join(config.architectures or ()).endswith(("Classification", "QuestionAnswering"))
    return {} if not has_head and read_json(config.name_or_path, MODULES) else None


KIND = Kind(
    recognises=lambda table: table.columns.label is None,
    read_example=_read_example,
    check_examples=_check_examples,
    split_key=lambda example: (example.text, ""),
    classes=lambda example: [example.label] if isinstance(example.label, str) else (),
    head="",
    pipeline_tag="sentence-similarity",
    peft_task="FEATURE_EXTRACTION",
    embeds=True,
    spec_of_config=_spec_of_config,
    logits=lambda output, attention_mask: output.last_hidden_state,
    for_training=_for_training,
    targets=_targets,
    collate=lambda targets, width: targets,
    loss=_loss,
    fields={**dict.fromkeys(_VECTORS[:2], list[float]), "similarity": float, "tokens": int},
    decode=_decode,
    score=_score,
    answer_field="",
    answer_type=None,
    correct=_correct,
)
