"""An intent and its slots, from one pass. The model is a tagger, in which the first token's tag is the intent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...common.console import counted, warn
from ...common.errors import UserError
from ...data.readers.records import Record
from ..examples import OUTSIDE, Example, Prediction, TaskFile, marks_entities
from ..files.cells import as_label, as_text, is_empty, is_placeholder, read_words_or_inputs
from ..files.columns import Columns, Table, folded, usual_column
from ..files.conll import INTENT_COMMENT
from ..files.lists import parse_list
from ..files.slot_files import TAGS, entities_in, without_markup
from ..models.spec import Spec
from ..slots.schema import Schema
from ..slots.values import value_of
from ..windows import Encoded, Output
from .classification import KIND as INTENTS
from .entities import Entity, checked_spans, with_spans
from .kind import Kind, RawTable, Scored
from .labels import labels_of_config
from .spans import find_spans, true_spans
from .tagging import KIND as TAGGING

PREFIX = "intent="
MAX_VALUES = 32  # later slots of one text get no value, as a date can take as long as the model
_SNIFFED_ROWS = 20
_SLOTS = "its slots"  # `_layout` copies the cell with the slots to this column
_INTENT_COLUMNS = (("intent", "意图", INTENT_COMMENT), ("label", "标签"), ("category", "class", "类别"))
_SLOT_COLUMNS = (
    ("entities", "slots", "spans", "槽位", "实体"),
    ("slottags", "slotlabels", "nertags", "tags", TAGS),
    ("labels", "label"),
)


def _claims(rows: list[Record]) -> bool:
    """Only a folder of three files is clear. Another file with slots may be meant for one of the two tasks alone."""
    cells = [(folded(name), cell) for row in rows[:_SNIFFED_ROWS] for name, cell in row.fields.items()]
    is_marked = any(isinstance(cell, str) and without_markup(cell)[1] for _, cell in cells)
    if is_marked or any(name in (*_SLOT_COLUMNS[0], folded(INTENT_COMMENT)) for name, _ in cells):
        warn("The file seems to have slots. To learn them together with intents, give data.task=intent_slots.")
    return TAGS in rows[0].fields


def _layout(raw: RawTable) -> RawTable:
    if not raw.labelled:
        return raw

    def column(role: str, usual: Sequence[Sequence[str]], *taken: str | None) -> str | None:
        remembered = [raw.remembered[role]] if role in raw.remembered else []
        return usual_column(raw.name, raw.rows, raw.settings, role, [remembered, *usual], taken)

    if not (intent := column("label", _INTENT_COLUMNS)) and raw.rows[0].fields.keys() == {"tokens", "tags"}:
        raise UserError(f"{raw.name} has no intents. Put a line such as `# intent = book_flight` above each sentence.")
    slots = column("slots", _SLOT_COLUMNS, intent)
    rows = (
        [row._replace(fields=row.fields | {_SLOTS: row.fields.get(slots)}) for row in raw.rows] if slots else raw.rows
    )
    return raw._replace(rows=rows, settings=raw.settings.model_copy(update={"label": intent, "slots": slots}))


def _read_input(row: Record, columns: Columns) -> Example:
    example = read_words_or_inputs(row, columns._replace(pair=None))
    return example if example.words else replace(example, text=without_markup(example.text)[0])


def _read_example(row: Record, columns: Columns) -> Example:
    return replace(_with_slots(row, columns), label=as_label(row.fields[columns.label]))


def _with_slots(row: Record, columns: Columns) -> Example:
    example, cell = read_words_or_inputs(row, columns._replace(pair=None)), row.fields.get(_SLOTS)
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")) and (cell := parse_list(cell)) is None:
        raise ValueError("its slots are a list that is cut short or malformed")
    if is_empty(cell) or is_placeholder(cell) or not cell:
        text, entities = (example.text, []) if example.words else without_markup(example.text)
        return with_spans(replace(example, text=text), checked_spans(entities, text))
    if isinstance(cell, str) or (isinstance(cell, list) and not isinstance(cell[0], dict | list | tuple)):
        tags = cell.split() if isinstance(cell, str) else list(map(as_text, cell))
        if not marks_entities([tag[:1].upper() + tag[1:] for tag in tags]):
            raise ValueError(
                "its slots are neither spans nor tags such as B-city and O (data.slots=NAME names the column)"
            )
        return TAGGING.read_example(row._replace(fields=row.fields | {_SLOTS: tags}), columns._replace(label=_SLOTS))
    return with_spans(example, checked_spans(entities_in(cell, example.text), example.text))


def _check_examples(table: Table, examples: list[Example]) -> list[Example]:
    examples = INTENTS.check_examples(table, examples)
    if _SLOTS in table.rows[0].fields or any(map(true_spans, examples)):
        return TAGGING.check_examples(table, examples)
    warn(f"{table.name} gives no slots, so only its intents count. data.slots=NAME names a column of slots.")
    return [replace(example, tags=None) for example in examples]


def _labels(file: TaskFile) -> list[str]:
    if not {*(tags := TAGGING.labels(file))} - {OUTSIDE}:
        raise UserError(
            "The training file has no slots. Mark them in the text, as in `to [Paris](city)`, or name their column "
            "with data.slots=NAME. For intents alone, use data.task=classification."
        )
    return [PREFIX + intent for intent in INTENTS.labels(file)] + sorted({*tags, OUTSIDE})


def _part(spec: Spec, of_intents: bool) -> tuple[Spec, list[int]]:
    """Return the Spec of the classifier or of the tagger alone, and the indices of its outputs."""
    outputs = [index for index, label in enumerate(spec.labels) if label.startswith(PREFIX) == of_intents]
    return spec.model_copy(update={"labels": [spec.labels[index].removeprefix(PREFIX) for index in outputs]}), outputs


def _match_labels(examples: list[Example], spec: Spec) -> list[Example]:
    named = INTENTS.match_labels(examples, _part(spec, True)[0])
    tagged = iter(TAGGING.match_labels([one for one in named if one.tags is not None], _part(spec, False)[0]))
    return [one if one.tags is None else next(tagged) for one in named]


def _targets(example: Example, encoded: Encoded, label_ids: dict[str, int]) -> list[list[int]]:
    """If only the intent is known, nothing is learnt about the slots."""
    intent = label_ids[f"{PREFIX}{example.label}"]
    windows = [[]] * len(encoded.windows) if example.tags is None else TAGGING.targets(example, encoded, label_ids)
    return [[intent, *tags[1:]] for tags in windows]


def _loss(logits: Tensor, tags: Tensor) -> Tensor:
    return TAGGING.loss(logits[:, :1], tags[:, :1]) + TAGGING.loss(logits[:, 1:], tags[:, 1:])


def _fit_spec(spec: Spec, examples: list[Example], targets: list[list[list[int]]]) -> dict[str, Any]:
    schema, (intents, outputs) = spec.slot_schema or Schema(), _part(spec, True)
    against = []
    for example in examples:
        slots = [span.label for span in true_spans(example)]
        if len(schema.intent(str(example.label)).counting(slots)) < len(slots):
            against.append(example.location)
    if against:  # copies of a row share its location
        warn(f"The schema forbids a slot of {counted(len({*against}), 'training row')}, such as {against[0]}.")
    numbers = [[outputs.index(window[0]) for window in windows] for windows in targets]
    return INTENTS.fit_spec(intents, examples, numbers) | TAGGING.fit_spec(spec, examples, targets)


def _probabilities(output: Output, spec: Spec) -> NDArray[np.float64]:
    intents, outputs = _part(spec, True)
    assert INTENTS.probabilities
    return INTENTS.probabilities(output._replace(windows=[logits[0, outputs] for logits in output.windows]), intents)


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    schema, probabilities = spec.slot_schema or Schema(), _probabilities(output, spec)
    label = KIND.class_names(spec.labels)[int(probabilities.argmax())]
    intent, (tagger, outputs) = schema.intent(label), _part(spec, False)
    of_tags = output._replace(windows=[logits[:, outputs] for logits in output.windows])
    spans, confidence = find_spans(example.text, of_tags, tagger)
    entities: list[dict[str, Any]] = []
    for slot, start, end in (spans[index] for index in intent.counting([span.label for span in spans])):
        entities.append({"text": example.text[start:end], "label": slot, "start": start, "end": end})
        if schema.slot(slot).has_value:
            is_read = len(entities) <= MAX_VALUES
            entities[-1]["value"] = value_of(slot, example.text[start:end], example, schema) if is_read else None
    missing = intent.missing({entity["label"] for entity in entities})
    return {
        "label": label,
        "entities": entities,
        "missing": missing,
        "confidence": confidence * float(probabilities.max()),
    }


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    intents = INTENTS.score(examples, predictions)
    errors, with_slots = list(intents.errors), [index for index, one in enumerate(examples) if one.tags]
    scores, classes = {"intent_accuracy": intents.scores["accuracy"]}, intents.classes
    if with_slots:
        slots = TAGGING.score([examples[index] for index in with_slots], [predictions[index] for index in with_slots])
        for index, error in zip(with_slots, slots.errors, strict=True):
            errors[index] += error
        scores["slot_f1"] = slots.scores["f1"]
        classes = classes | {f"slot {name}": row for name, row in slots.classes.items()}
    return Scored({"exact_match": errors.count(0) / len(errors)} | scores, errors, classes, intents.confusion)


def _classes(example: Example) -> list[str]:
    return [str(example.label), *sorted({f"slot {span.label}" for span in true_spans(example)})]


def _expected(example: Example) -> list[str]:
    return [str(example.label), *(f"{slot}: {example.text[start:end]}" for slot, start, end in true_spans(example))]


def _correct(example: Example, answer: Any, spec: Spec) -> Example:
    given = KIND.fields_of(answer)
    example = INTENTS.correct(example, given["label"], _part(spec, True)[0])
    return (
        example if given.get("entities") is None else TAGGING.correct(example, given["entities"], _part(spec, False)[0])
    )


def _spec_of_config(config: Any) -> dict[str, Any] | None:
    labels = labels_of_config(config)
    return {"labels": labels, "pairs": False} if any(label.startswith(PREFIX) for label in labels) else None


KIND = Kind(
    claims=_claims,
    layout=_layout,
    header_names=(*_INTENT_COLUMNS[0], *_SLOT_COLUMNS[0]),
    read_input=_read_input,
    read_example=_read_example,
    check_examples=_check_examples,
    classes=_classes,
    head=TAGGING.head,
    pipeline_tag=TAGGING.pipeline_tag,
    peft_task=TAGGING.peft_task,
    window=TAGGING.window,
    per_token=True,
    class_prefix=PREFIX,
    slots=lambda spec: sorted({tag[2:] for tag in _part(spec, False)[0].labels if tag != OUTSIDE}),
    spec_of_config=_spec_of_config,
    logits=TAGGING.logits,
    labels=_labels,
    match_labels=_match_labels,
    for_training=TAGGING.for_training,
    targets=_targets,
    fit_spec=_fit_spec,
    collate=TAGGING.collate,
    loss=_loss,
    fields={"label": str, "entities": list[Entity], "missing": list[str]},
    decode=_decode,
    probabilities=_probabilities,
    score=_score,
    expected=_expected,
    answer_field="label",
    answer_type=INTENTS.answer_type,
    further_answers={"entities": list[Entity]},
    correct=_correct,
    slices=lambda example, prediction: [*INTENTS.slices(example, prediction), *TAGGING.slices(example, prediction)],
)
