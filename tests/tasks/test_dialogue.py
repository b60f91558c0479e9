"""Dialogue state tracking: its files, its loss, its score and what the model learns."""

import json
import shutil

import pytest
import torch
from task_support import QUICK, dialogue_rows, read, scores_of, write_rows

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.tasks.examples import Example, Turn
from bertforge.tasks.kinds import turn_actions
from bertforge.tasks.scores import score

THAI, CHEAP = {"food": "thai"}, {"food": "thai", "price": "dontcare"}
PLAIN = [
    {"text": "Thai food", "state": THAI | {"price": None}},
    {"system": "Cheap?", "offer": {"price": "cheap"}, "text": "Any", "state": THAI | {"price": "don't care"}},
]
WOZ = [
    {"transcript": text, "system_transcript": system, "system_acts": acts}
    | {
        "belief_state": [
            {"act": "request", "slots": [["slot", "phone"]]},
            {"act": "inform", "slots": list(state.items())},
        ]
    }
    for text, system, acts, state in (
        ("Thai food", "", [], THAI),
        ("Any", "Cheap?", ["area", ["price", "cheap"]], CHEAP),
    )
]
OFFER = {"actions": [{"act": "OFFER", "slot": "price", "values": ["cheap"]}]}


def sgd_turn(text, **values):
    state = {"active_intent": "NONE", "slot_values": values}
    return {"speaker": "USER", "utterance": text, "frames": [{"actions": [], "state": state}]}


SGD = [
    sgd_turn("Thai food", food=["Siamese", "thai"]),
    {"speaker": "SYSTEM", "utterance": "Cheap?", "frames": [OFFER]},
    sgd_turn("Any", food=["Siamese", "thai"], price=["dontcare"]),
]
SHEET = f"""Session;Role;Text;State;Offer
7;customer;Thai food;{THAI};
7;agent;Cheap?;;{{'price': 'cheap'}}
7;customer;Any;{CHEAP};
"""


@pytest.mark.parametrize(
    ("name", "text", "task"),
    [
        ("a.jsonl", "\n".join(json.dumps({"dialogue_id": "a", **turn}) for turn in PLAIN), None),
        ("a.jsonl", json.dumps({"turns": PLAIN}), None),
        ("a.json", json.dumps([{"dialogue_idx": 0, "dialogue": WOZ}]), None),
        ("a.json", json.dumps([{"turns": SGD}]), None),
        ("a.csv", SHEET, "dialogue"),
    ],
    ids=range(5),
)
def test_every_layout_gives_the_same_turns(tmp_path, name, text, task):
    file = read(tmp_path, name, text, task=task)
    assert file.kind == "dialogue"
    assert [(one.text, one.pair, *one.turn[:3]) for one in file.examples] == [
        ("Thai food", "", {}, {}, THAI),
        ("Any", "Cheap?", THAI, {"price": "cheap"}, CHEAP),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": "a", "state": {}}] * 2, "no column `dialogue`"),
        ([{"dialogue": 1, "text": "a", "state": {}}, {"dialogue": 1, "text": "a"}], "line 2: it has no state"),
        ([{"id": number, "text": "a", "state": {}} for number in range(2)], "each row has its own id"),
        ([{"dialogue": 1, "turn": turn, "text": "a", "state": {}} for turn in (10, 2)], "out of order"),
        ([{"dialogue": 1, "text": "a", "state": {"hotel": {"area": "north"}}}] * 2, "nested"),
    ],
)
def test_a_faulty_turn_is_named(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows)), task="dialogue")


def test_the_loss_is_that_of_all_right_actions_together():
    logits = 30 * torch.randn(2, 5, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    first = turn_actions.Choice([0, 1, 4], 3, [(slice(None), 0), (2, 4)])
    second = turn_actions.Choice([11], 3, [(1, 11)])
    one, other = logits[0, :3, [0, 1, 4]].flatten().log_softmax(0).view(3, 3), logits[0, :3, 11].log_softmax(0)
    expected = -torch.cat((one[:, 0], one[2:, 2])).logsumexp(0) - other[1]
    found = turn_actions.loss(logits, turn_actions.collate([[first, second], []], 5))
    assert float(found) == pytest.approx(float(expected) / 2, rel=1e-5)


def test_an_early_error_counts_against_every_later_turn_of_its_own_dialogue():
    turns = [Turn({}, {}, THAI, "a"), Turn({}, {}, {}, "b"), Turn(THAI, {}, THAI, "a"), Turn(THAI, {}, CHEAP, "a")]
    changes = [{"food": "greek"}, {}, {}, {"food": "Thai", "price": "dontcare"}]
    predictions = [{"changes": one, "confidence": 1.0} for one in changes]
    scores = score("dialogue", [Example("", "", turn=turn) for turn in turns], predictions).scores
    assert (scores["joint_goal_accuracy"], scores["turn_accuracy"]) == (0.5, 0.75)


@pytest.fixture(scope="module")
def model(tmp_path_factory, encoder):
    rows = write_rows(tmp_path_factory.mktemp("dialogue") / "rows.jsonl", dialogue_rows())
    api.finetune(encoder, rows, rows.with_name("model"), [*QUICK.split(), "train.epochs=10", "train.keep=last"])
    return rows.with_name("model")


def test_a_file_is_tracked_from_the_models_own_states(tmp_path, cli, model):
    rows = dialogue_rows(10, seed=1)
    interleaved = [row for turn in range(5) for row in rows[turn::5]]
    assert scores_of(cli, model, write_rows(tmp_path / "test.jsonl", interleaved))["joint_goal_accuracy"] == 1
    misleading = write_rows(tmp_path / "wrong.jsonl", [row | {"state": {"colour": "pink"}} for row in interleaved])
    assert [row["state"] for row in api.load(model).predict_file(misleading)] == [row["state"] for row in interleaved]


def test_a_caller_keeps_the_state_and_learns_what_is_missing(tmp_path, model):
    edited = shutil.copytree(model, tmp_path / "model")
    (edited / "schema.yaml").write_text(
        "intents:\n order: {required: [colour, day], only_with: {size: colour}}\n"
        " return: {allowed: day}\nslots: {day: date}"
    )
    loaded, state, day = api.load(edited), {"own": "note", "intent": "order"}, {"text": "today", "value": "2026-03-01"}
    steps = [
        ({"text": "not large"}, {}, ["colour", "day"]),
        ({"text": "for today", "time": "2026-03-01T09:00"}, {"day": day}, ["colour"]),
        ({"system": "is this right", "text": "yes", "offer": {"colour": "teal"}}, {"day": day, "colour": "teal"}, []),
        ({"text": "not large"}, {"day": day, "colour": "teal", "size": "small"}, []),
        ({"system": "which one", "text": "any"}, {"day": day, "colour": "dontcare", "size": "small"}, []),
        ({"text": "remove it"}, {"day": day, "size": "small"}, ["colour"]),
        ({"text": "return it"}, {"day": day, "intent": "return"}, []),
    ]
    for turn, expected, missing in steps:
        (answer,) = loaded.predict([turn | {"state": json.loads(json.dumps(state))}])
        state = answer["state"]
        assert (state, answer["missing"]) == ({"own": "note", "intent": "order"} | expected, missing), turn


def test_a_turn_may_be_empty_or_longer_than_a_window(model):
    answers = api.load(model).predict(["", {"text": "the list " * 100, "system": "which one " * 100}])
    assert all(0 <= answer["confidence"] <= 1 for answer in answers)
