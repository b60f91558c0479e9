"""Dialogue state tracking. The model reads one turn and says what it changes, so it never needs the history."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...common.console import warn
from ...common.errors import UserError
from ...data.readers.records import Record
from ..examples import Example, Prediction, State, TaskFile, Turn, text_of, whole_words
from ..files.cells import as_text, read_inputs
from ..files.columns import Columns
from ..files.dialogues import COLUMNS, DONT_CARE, INTENT_SLOT, TURN, as_turns, as_value, has_states
from ..models.spec import Spec
from ..slots.schema import Intent, Schema
from ..slots.values import value_of
from ..windows import Encoded, Output
from . import turn_actions
from .kind import Kind, Scored
from .labels import commonest_spellings, known_label, label_key, labels_of_config, rates
from .tagging import KIND as TAGGING
from .turn_actions import ACTIONS, KEEP, KNOWN, SEPARATOR, Choice, Outputs, outputs_by_slot, same

UNSAID_TURNS = 2  # a value that so many turns set without saying it, as "inexpensive" sets cheap, gets its own output
Changes = dict[str, str | None]  # None clears a slot


def _read_turn(row: Record, columns: Columns) -> Example:
    return replace(read_inputs(row, columns), turn=row.fields[TURN])


def _turn(example: Example) -> Turn:
    return example.turn or Turn()


def _true_changes(example: Example) -> Changes:
    before, after = _turn(example).before, _turn(example).after or {}
    return {slot: after.get(slot) for slot in {**before, **after} if not same(before.get(slot), after.get(slot))}


def _unsaid(example: Example) -> Iterator[tuple[str, str]]:
    """Yield the new values that can be taken neither from the two texts nor from the offer."""
    for slot, value in _true_changes(example).items():
        is_given = value == DONT_CARE or same(value, _turn(example).offer.get(slot))
        if value and not is_given and not whole_words(value).search(f"{example.text}\0{example.pair}"):
            yield slot, value


def _labels(file: TaskFile) -> list[str]:
    slots = sorted(
        {*commonest_spellings(Counter(slot for one in file.examples for slot in _true_changes(one))).values()}
    )
    if not slots or any(SEPARATOR in slot for slot in slots):
        raise UserError(
            f"The states of the training file need at least one slot, and none with {SEPARATOR} in its name."
        )
    name = {label_key(slot): slot + SEPARATOR for slot in slots}
    unsaid = [name[label_key(slot)] + KNOWN + value for one in file.examples for slot, value in _unsaid(one)]
    counts = Counter(map(commonest_spellings(Counter(unsaid)).__getitem__, unsaid))
    known = sorted(label for label, count in counts.items() if count >= UNSAID_TURNS)
    return [slot + SEPARATOR + action for slot in slots for action in ACTIONS] + known


def _match_labels(examples: list[Example], spec: Spec) -> list[Example]:
    spelling = {label_key(slot): slot for slot in outputs_by_slot(spec.labels)}

    def matched(state: State | None) -> State:
        return {spelling.get(label_key(slot), slot): value for slot, value in (state or {}).items()}

    return [
        replace(one, turn=Turn(matched(turn.before), matched(turn.offer), matched(turn.after), turn.dialogue))
        for one, turn in zip(examples, map(_turn, examples), strict=True)
    ]


def _targets(example: Example, encoded: Encoded, label_ids: dict[str, int]) -> list[list[Choice]]:
    slots = outputs_by_slot(list(label_ids)).items()
    return [
        [choice for slot, outputs in slots for choice in turn_actions.choices(example, encoded, number, slot, outputs)]
        for number in range(len(encoded.windows))
    ]


def _unlearnable(example: Example, spec: Spec) -> list[str]:
    unsaid = [f"{slot}{SEPARATOR}{KNOWN}{value}" for slot, value in _unsaid(example)]
    known = {*map(label_key, spec.labels if unsaid else ())}
    return [label.replace(SEPARATOR + KNOWN, " = ", 1) for label in unsaid if label_key(label) not in known]


def _fit_spec(spec: Spec, examples: list[Example], targets: list[Any]) -> dict[str, Any]:
    if lost := [f"{value} in {one.location}" for one in examples for value in _unlearnable(one, spec)]:
        warn(f"{len(lost):,} rare values are not in the words of their turn, and are not learnt, such as {lost[0]}.")
    return {}


def _decide(example: Example, output: Output, slot: str, outputs: Outputs, schema: Schema) -> tuple[Changes, float]:
    """Return the change to one slot, if any window makes one, and its probability."""
    allowed, before = schema.slot(slot).values, _turn(example).before.get(slot)
    known = turn_actions.known_values(outputs).values()
    spelling = {label_key(value): value for value in (*known, *allowed, DONT_CARE)}
    decisions: list[tuple[Changes, float]] = []
    for number, logits in enumerate(output.windows):
        kept, found = turn_actions.outcomes(example, output.encoded, number, logits, slot, outputs)
        totals: dict[str | None, float] = {}
        for value, probability in found:
            value = None if value is None else spelling.setdefault(label_key(value), value)
            if not allowed or value in (None, DONT_CARE, *allowed):
                totals[value] = totals.get(value, 0) + probability
        best = max(totals, key=totals.__getitem__)
        unchanged = kept + sum(probability for value, probability in totals.items() if same(value, before))
        if totals[best] > (kept if same(best, before) else unchanged) and (best or before):
            decisions.append(({slot: best}, unchanged if same(best, before) else totals[best]))
        else:
            decisions.append(({}, unchanged))
    return max(decisions, key=lambda one: (bool(one[0]), one[1] if one[0] else -one[1]))


def _applied(state: State, changes: Mapping[str, Any]) -> dict[str, Any]:
    return {slot: value for slot, value in {**state, **changes}.items() if value}


def _active_intent(state: State, schema: Schema) -> Intent:
    if INTENT_SLOT in state:
        return schema.intent(text_of(state[INTENT_SLOT]))
    return next(iter(schema.intents.values())) if len(schema.intents) == 1 else Intent()


def _counting(changes: Changes, example: Example, intent: Intent) -> Changes:
    """Leave out the new values that break a rule. Those of earlier turns come first in the order of the text."""
    before, said = _turn(example).before, f"{example.pair}\0{example.text}".lower()
    new = sorted((slot for slot in changes if changes[slot]), key=lambda slot: said.rfind(str(changes[slot]).lower()))
    order = [*(slot for slot in before if before[slot] and changes.get(slot, True)), *new]
    refused = {*new} - {order[index] for index in intent.counting(order)} - {INTENT_SLOT}
    return {slot: value for slot, value in changes.items() if slot not in refused}


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    schema, before, changes, confidence = spec.slot_schema or Schema(), _turn(example).before, Changes(), 1.0
    for slot, outputs in (slots := outputs_by_slot(spec.labels)).items():
        change, probability = _decide(example, output, slot, outputs, schema)
        changes, confidence = changes | change, confidence * min(1.0, probability)
    intent = _active_intent(_applied(before, changes), schema)
    if not same(changes.get(INTENT_SLOT, before.get(INTENT_SLOT)), before.get(INTENT_SLOT)):
        changes |= {slot: None for slot in slots if slot in before and slot != INTENT_SLOT and not intent.allows(slot)}
    changes = _counting(changes, example, intent)
    typed = {
        slot: {"text": text, "value": None if text == DONT_CARE else value_of(slot, text, example, schema)}
        for slot, text in changes.items()
        if text and schema.slot(slot).type != "text"
    }
    state = _applied(before, changes | typed)
    return {"state": state, "changes": changes, "missing": intent.missing(state), "confidence": confidence}


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    """Joint goal accuracy is that of the model's own states. An error is a turn's own, given the true state before."""

    def pairs(state: State) -> set[tuple[str, str]]:
        return {(slot, label_key(text_of(value))) for slot, value in state.items()}

    own: dict[str | None, State] = {}
    true, given, right, joint, errors = Counter[str](), Counter[str](), Counter[str](), 0, []
    for example, prediction in zip(examples, predictions, strict=True):
        turn = _turn(example)
        before = own.get(turn.dialogue, turn.before) if turn.dialogue else turn.before
        own[turn.dialogue] = _applied(before, prediction["changes"])
        truth, predicted = pairs(turn.after or {}), pairs(own[turn.dialogue])
        joint += truth == predicted
        for counter, found in ((true, truth), (given, predicted), (right, truth & predicted)):
            counter.update(slot for slot, _ in found)
        errors.append(float(len({slot for slot, _ in truth ^ pairs(_applied(turn.before, prediction["changes"]))})))
    scores = {"joint_goal_accuracy": joint / len(errors), "turn_accuracy": errors.count(0) / len(errors)}
    scores["slot_f1"] = rates(true.total(), given.total(), right.total())["f1-score"]
    return Scored(scores, errors, {slot: rates(true[slot], given[slot], right[slot]) for slot in sorted(true | given)})


def _correct(example: Example, changes: Any, spec: Spec) -> Example:
    if not isinstance(changes, dict) or not all(isinstance(value, str | None) for value in changes.values()):
        raise UserError('The changes are an object such as {"food": "thai", "area": null}.')
    slots = list(outputs_by_slot(spec.labels))
    named = {known_label(slot, slots): as_value(as_text(value).strip()) for slot, value in changes.items()}
    cleared = {slot: "its earlier value" for slot, value in named.items() if not value}
    example = replace(example, pair=example.pair or "", turn=Turn(cleared, _turn(example).offer, _applied({}, named)))
    if lost := _unlearnable(example, spec):
        raise UserError(
            f"Give a value as it stands in the text, the system's words or the offer, which {lost[0][:100]} does not."
        )
    return example


def _spec_of_config(config: Any) -> dict[str, Any] | None:
    labels = labels_of_config(config)
    return {"labels": labels, "pairs": True} if any(label.endswith(SEPARATOR + KEEP) for label in labels) else None


KIND = Kind(
    input_names=("text", "system"),
    claims=has_states,
    layout=as_turns,
    header_names=tuple(name for ranks in COLUMNS.values() for name in ranks[0]),
    read_input=_read_turn,
    read_example=_read_turn,
    split_key=lambda example: (_turn(example).dialogue or example.text, ""),
    head=TAGGING.head,
    pipeline_tag=TAGGING.pipeline_tag,
    peft_task=TAGGING.peft_task,
    per_token=True,
    has_state=True,
    slots=lambda spec: list(outputs_by_slot(spec.labels)),
    spec_of_config=_spec_of_config,
    logits=TAGGING.logits,
    labels=_labels,
    match_labels=_match_labels,
    targets=_targets,
    fit_spec=_fit_spec,
    collate=turn_actions.collate,
    loss=turn_actions.loss,
    fields={"state": dict[str, Any], "changes": Changes, "missing": list[str]},
    decode=_decode,
    score=_score,
    expected=_true_changes,
    answer_field="changes",
    answer_type=Changes,
    correct=_correct,
    parse_cell=lambda cell: json.loads(cell or "{}"),
    slices=lambda example, prediction: [f"changing {slot}" for slot in _true_changes(example)],
)
