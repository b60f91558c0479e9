"""Tagging: a tag for each word, which marks a named entity or, for example, a part of speech."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import torch
from sklearn import metrics
from torch import Tensor
from torch.nn import functional as F

from ...common.errors import UserError
from ...data.readers.records import Record
from ...data.stream.masking import NO_LABEL
from ..examples import OUTSIDE, WORD, Example, Prediction, TaskFile, as_bio, inside, marks_entities, tagged
from ..files.cells import as_label, as_text
from ..files.columns import Columns, Table
from ..models.spec import Spec
from ..windows import Encoded, Output
from .entities import Entity, checked_spans, with_spans
from .kind import Kind, Scored
from .labels import commonest_spellings, known_label, label_spellings, labels_of_config, per_class, rates
from .spans import Labelled, find_spans, tags_of, true_spans

_JOINS_PREVIOUS = re.compile(r"[,.!?;:%)\]}]+|n['’]t|['’](s|m|d|re|ve|ll)", re.IGNORECASE)
_JOINS_NEXT = re.compile(r"[(\[{$]")


def _recognises(table: Table) -> bool:
    """A list of labels is a list of tags if there is one for each word."""
    labels = table.labels()
    if labels and isinstance(labels[0], list):
        cells = [(row.fields.get(table.columns.text), row.fields.get(table.label)) for row in table.rows]
        lists = [(text, tags) for text, tags in cells if isinstance(tags, list) and (tags or isinstance(text, list))]
        fitting = sum(isinstance(text, list) or len(str(text).split()) == len(tags) for text, tags in lists)
        return 2 * fitting > len(cells) or (marks_entities(tags := {*map(str, labels[0])}) and OUTSIDE in tags)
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


def _for_training(examples: list[Example], seed: int) -> list[Example]:
    """Files have a space before each comma, and real text does not. BPE tells them apart, so train on both."""
    return [_as_typed(example) if index % 2 else example for index, example in enumerate(examples)]


def _as_typed(example: Example) -> Example:
    words = example.word_texts()
    touching = (_JOINS_NEXT.fullmatch(one) or _JOINS_PREVIOUS.fullmatch(two) for one, two in pairwise(words))
    gaps = ["" if touches else gap for touches, gap in zip(touching, example.gaps(), strict=True)]
    return example.with_words(words, example.tags, gaps)


def _fit_spec(spec: Spec, examples: list[Example], targets: list[Any]) -> dict[str, Any]:
    def cuts_a_word(example: Example) -> bool:
        inner = {at for word in WORD.finditer(example.text) for at in range(word.start() + 1, word.end())}
        return any(span.start in inner or span.end in inner for span in true_spans(example))

    return {"splits_words": spec.splits_words or any(map(cuts_a_word, examples))}


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    """The entities come from the raw text, whether or not a file has split it, so that a score holds when serving."""
    spans, confidence = find_spans(example.text, output, spec)
    entities = [
        {"text": example.text[start:end], "label": label, "start": start, "end": end} for label, start, end in spans
    ]
    tags = tags_of(example.word_spans(), spans, marks_entities(spec.labels))
    return {"entities": entities, "tags": tags, "confidence": confidence}


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    found = [[Labelled(one["label"], one["start"], one["end"]) for one in each["entities"]] for each in predictions]
    truth = [list(example.tags or ()) for example in examples]
    are_entities = marks_entities({*chain(*truth)})
    predicted = [tags_of(one.word_spans(), spans, are_entities) for one, spans in zip(examples, found, strict=True)]
    by_word = (list(chain(*truth)), list(chain(*predicted)))
    scores = {"accuracy": metrics.accuracy_score(*by_word)}
    if not are_entities:
        classes = per_class(metrics.classification_report(*by_word, output_dict=True))
        return Scored(
            scores, [float(one != other) for one, other in zip(truth, predicted, strict=True)], classes, by_word
        )
    pairs = [({*true_spans(example)}, {*spans}) for example, spans in zip(examples, found, strict=True)]
    true, given, right = (
        Counter(span.label for spans in column for span in spans)
        for column in zip(*((one, other, one & other) for one, other in pairs), strict=True)
    )
    classes = {label: rates(true[label], given[label], right[label]) for label in sorted(true | given)}
    total = rates(true.total(), given.total(), right.total())
    by_entity = {"f1": total["f1-score"], "precision": total["precision"], "recall": total["recall"]}
    return Scored(by_entity | scores, [float(len(one ^ other)) for one, other in pairs], classes, by_word)


def _correct(example: Example, entities: Any, spec: Spec) -> Example:
    are_entities = marks_entities(spec.labels)
    names = [label[2 * are_entities :] for label in spec.labels if label != OUTSIDE]
    spans = [span._replace(label=known_label(span.label, names)) for span in checked_spans(entities, example.text)]
    example, known = with_spans(example, spans, are_entities), {*map(as_bio, spec.labels)}  # some schemes have no B-
    return replace(example, tags=tuple(tag if tag in known else inside(tag) for tag in example.tags or ()))


KIND = Kind(
    label_columns=("nertags", "tags"),
    recognises=_recognises,
    read_example=_read_example,
    check_examples=_with_bio_tags,
    classes=lambda example: {span.label for span in true_spans(example)},
    head="ForTokenClassification",
    pipeline_tag="token-classification",
    peft_task="TOKEN_CLS",
    window=128,  # taggers learn from single sentences, and miss entities at later positions
    per_token=True,
    spec_of_config=lambda config: {"labels": labels_of_config(config), "pairs": False},
    logits=lambda output, attention_mask: output.logits[:, -attention_mask.shape[1] :],  # drops any prompt tokens
    labels=_labels,
    match_labels=_match_labels,
    for_training=_for_training,
    targets=_targets,
    fit_spec=_fit_spec,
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
