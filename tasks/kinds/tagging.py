"""Tagging: a tag for each word, which marks a named entity or, for example, a part of speech."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from scipy.special import softmax
from seqeval import metrics as entity_metrics
from seqeval.metrics.sequence_labeling import get_entities
from sklearn import metrics
from torch import Tensor
from torch.nn import functional as F

from ...common.errors import UserError
from ...data.readers.records import Record
from ...data.stream.masking import NO_LABEL
from ..examples import OUTSIDE, Example, Prediction, TaskFile, as_bio, inside, marks_entities, tagged
from ..files.cells import as_label, as_text
from ..files.columns import Columns, Table
from ..models.spec import Spec
from ..windows import Encoded, Output
from .kind import Kind, Scored
from .labels import commonest_spellings, known_label, label_spellings, labels_of_config, per_class


class Entity(BaseModel, extra="forbid"):
    label: str
    start: int
    end: int
    text: str | None = None


def _recognises(table: Table) -> bool:
    labels = table.labels()
    if labels and isinstance(labels[0], list):
        return True
    return all(marks_entities(str(label).split()) for label in labels) and any(str(one).split()[1:] for one in labels)


def _read_example(row: Record, columns: Columns) -> Example:
    text, given = row.fields[columns.text], row.fields[columns.label]
    words = list(map(as_text, text)) if isinstance(text, list) else as_text(text).split()
    tags = list(map(as_label, given.split() if isinstance(given, str) else given or ()))
    if len(tags) != len(words):
        raise ValueError(f"it has {len(words)} words and {len(tags)} tags")
    return tagged(words, tags, row.location)


def _with_bio_tags(table: Table, examples: list[Example]) -> list[Example]:
    counts = Counter(tag for example in examples for tag in example.tags or ())
    if all(map(str.isdecimal, counts)):
        raise UserError(f"The tags of {table.name} are numbers. Use names, such as B-PER and O.")
    spelling = {tag: usual[0].upper() + usual[1:] for tag, usual in commonest_spellings(counts).items()}
    odd = {tag for tag in counts if not marks_entities([spelling[tag]])}
    if 2 * len(odd) > len(counts.keys() - {OUTSIDE}):  # not entity tags, but parts of speech or the like
        return examples
    for example in examples:
        if stray := odd.intersection(example.tags or ()):
            problem = f"the tag {min(stray)} is neither O nor an entity tag such as B-PER"
            raise UserError(f"{table.name}, {example.location}: {problem}. Fix it.")
    return [replace(one, tags=tuple(as_bio(spelling[tag]) for tag in one.tags or ())) for one in examples]


def _labels(file: TaskFile) -> list[str]:
    tags = {tag for example in file.examples for tag in example.tags or ()}
    return sorted(tags | {*map(inside, tags)})


def _match_labels(examples: list[Example], spec: Spec) -> list[Example]:
    given = {tag for example in examples for tag in example.tags or ()}
    spelling = label_spellings(given, list(map(as_bio, spec.labels)), spec.numbered)
    return [replace(example, tags=tuple(spelling[tag] for tag in example.tags or ())) for example in examples]


def _targets(example: Example, encoded: Encoded, label_ids: dict[str, int]) -> list[list[int]]:
    tags = [NO_LABEL] * len(encoded.offsets)
    # Go backwards, so that a token that spans several words gets the first word's tag.
    for word, tag in reversed(list(zip(example.word_spans(), example.tags or (), strict=True))):
        for count, token in enumerate(encoded.tokens_of(word)):
            tags[token] = label_ids.get(inside(tag) if count else tag, NO_LABEL)
    return [[NO_LABEL] * window.first + tags[window.tokens.start : window.tokens.stop] for window in encoded.windows]


def _loss(logits: Tensor, tags: Tensor) -> Tensor:
    total = F.cross_entropy(logits.mT, tags, ignore_index=NO_LABEL, reduction="sum")
    return total / (tags != NO_LABEL).sum().clamp(min=1)


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    """Give each word its first token's tag, taken from the window in which that token is most central."""
    probs = np.zeros((len(output.encoded.offsets), len(spec.labels)))
    margins = np.full(len(probs), -1)
    for window, logits in zip(output.encoded.windows, output.windows, strict=True):
        positions = np.arange(len(window.tokens))
        margin = np.minimum(positions, positions[::-1])
        better = margin > margins[positions + window.tokens.start]
        tokens = positions[better] + window.tokens.start
        probs[tokens], margins[tokens] = softmax(logits[positions[better] + window.first], axis=-1), margin[better]
    words, tags, confidences, previous = example.word_spans(), [], [], None
    for word in words:
        token = next(iter(output.encoded.tokens_of(word)), None)  # None if the tokenizer drops the word
        tag = OUTSIDE if token is None else spec.labels[int(probs[token].argmax())]
        tags.append(inside(tag) if token == previous else tag)  # one token may hold several Chinese characters
        confidences.append(1.0 if token is None else float(probs[token].max()))
        previous = token
    if marks_entities(spec.labels):
        tags = list(map(as_bio, tags))
        found = get_entities(tags)
    else:
        found = [(tag, index, index) for index, tag in enumerate(tags) if tag != OUTSIDE]
    spans = ((label, words[first][0], words[last][1]) for label, first, last in found)
    entities = [
        {"text": example.text[start:end], "label": label, "start": start, "end": end} for label, start, end in spans
    ]
    return {"entities": entities, "tags": tags, "confidence": min(confidences, default=1.0)}


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    truth, predicted = [list(example.tags or ()) for example in examples], [one["tags"] for one in predictions]
    pairs, by_word = list(zip(truth, predicted, strict=True)), (list(chain(*truth)), list(chain(*predicted)))
    scores = {"accuracy": metrics.accuracy_score(*by_word)}
    if not marks_entities({*chain(*by_word)}):
        classes = per_class(metrics.classification_report(*by_word, output_dict=True))
        return Scored(scores, [float(one != other) for one, other in pairs], classes, by_word)
    errors = [float(len({*get_entities(one)} ^ {*get_entities(other)})) for one, other in pairs]
    names, any_entity = ("f1", "precision", "recall"), any(map(get_entities, truth))
    by_entity = {name: getattr(entity_metrics, f"{name}_score")(truth, predicted) for name in names}
    report = entity_metrics.classification_report(truth, predicted, output_dict=True) if any_entity else {}
    return Scored(by_entity | scores, errors, per_class(report), by_word)


def _correct(example: Example, entities: Any, spec: Spec) -> Example:
    words, prefix = tuple(example.word_spans()), "B-" if marks_entities(spec.labels) else ""
    firsts, lasts = ({word[edge]: index for index, word in enumerate(words)} for edge in (0, 1))
    names = [label[len(prefix) :] for label in spec.labels if label != OUTSIDE]
    tags = [OUTSIDE] * len(words)
    try:
        for entity in entities:
            tag = prefix + known_label(entity["label"], names)
            first, last = firsts[entity["start"]], lasts[entity["end"]]
            tag = tag if tag in spec.labels else inside(tag)  # some schemes have no B-
            if first > last or {*tags[first : last + 1]} != {OUTSIDE}:
                raise KeyError
            tags[first : last + 1] = [tag] + [inside(tag)] * (last - first)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError("Entities need a label, must start and end at word boundaries, and cannot overlap.") from error
    return replace(example, words=words, tags=tuple(tags))


KIND = Kind(
    label_columns=("nertags", "tags"),
    recognises=_recognises,
    read_example=_read_example,
    check_examples=_with_bio_tags,
    head="ForTokenClassification",
    pipeline_tag="token-classification",
    window=128,  # taggers learn from single sentences, and miss entities at later positions
    per_token=True,
    spec_of_config=lambda config: {"labels": labels_of_config(config), "pairs": False},
    logits=lambda output, attention_mask: output.logits[:, -attention_mask.shape[1] :],  # drops any prompt tokens
    labels=_labels,
    match_labels=_match_labels,
    targets=_targets,
    collate=lambda targets, width: torch.tensor([tags + [NO_LABEL] * (width - len(tags)) for tags in targets]),
    loss=_loss,
    fields={"entities": list[Entity], "tags": list[str]},
    decode=_decode,
    score=_score,
    expected=lambda example: list(example.tags or ()),
    answer_field="entities",
    answer_type=list[Entity],
    correct=_correct,
    parse_cell=lambda cell: json.loads(cell or "[]"),
    slices=lambda example, prediction: {f"with {tag[2:]}" for tag in example.tags or () if tag.startswith("B-")},
)
