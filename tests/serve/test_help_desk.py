"""From a query that is out of scope to a new intent, and slots and dialogues behind the routes."""

import csv
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from task_support import QUICK, TOPICS, dialogue_rows, scores_of, slot_rows, topic_rows, write_rows

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.serve.app import make_app
from bertforge.serve.feedback.corrections import usable_examples
from bertforge.serve.registry import Registry
from bertforge.serve.service import Service
from bertforge.serve.settings import ServeSettings
from bertforge.serve.store import Row, Store
from bertforge.tasks import clusters
from bertforge.tasks.files.sheets import write_sheet
from bertforge.tasks.models.finding import read_spec

*KNOWN, NEW = TOPICS


@pytest.fixture(scope="module")
def folder(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("desk")
    plans = {
        "topics": (topic_rows(KNOWN, 60), "train.epochs=4"),
        "slots": (slot_rows(), "data.task=intent_slots train.epochs=6"),
        "dialogue": (dialogue_rows(), "train.epochs=6"),
    }
    for name, (rows, changes) in plans.items():
        api.finetune(encoder, write_rows(folder / f"{name}.jsonl", rows), folder / name, f"{QUICK} {changes}".split())
    return folder


@contextmanager
def serving(state, model, **settings):
    registry = Registry(Store(state, create=True), state / "models", torch.device("cpu"))
    registry.start({model.name: str(model)}, None, False)
    with TestClient(
        make_app(Service(registry, ServeSettings(state=state, **settings))), base_url="http://localhost"
    ) as client:
        yield client


def answers(client, rows):
    return client.post("/predict", json={"text": [row["text"] for row in rows]}).json()["predictions"]


def edit(sheet, change):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    write_sheet(sheet, [row | change(row) for row in rows], ";")
    return rows


def test_an_unseen_topic_is_deferred_without_any_example_or_stored_text(tmp_path, cli, folder):
    test = write_rows(tmp_path / "test.jsonl", topic_rows(TOPICS, 30, seed=1))
    scores = scores_of(
        cli, folder / "topics", test, f"data.out_of_scope={NEW.upper()}", f"--report={tmp_path / 'report'}"
    )
    assert scores["out_of_scope_deferred"] >= 0.95 and scores["in_scope_answered"] >= 0.85 and scores["accuracy"] == 1
    with (tmp_path / "report/coverage.csv").open(encoding="utf-8-sig") as file:
        (row,) = (row for row in csv.DictReader(file) if row["threshold"] == "0.85")
    assert (
        float(row["answered"]) == pytest.approx(scores["in_scope_answered"])
        and (tmp_path / "report/coverage.png").exists()
    )
    assert (
        scores_of(cli, folder / "topics", test, f"data.out_of_scope={NEW}", "--threshold=0")["out_of_scope_deferred"]
        == 0
    )
    assert "Did you mean classes" in cli("evaluate", folder / "topics", "--data", test, "data.out_of_scope=clases")[1]
    stored = b"".join(path.read_bytes() for path in (folder / "topics").iterdir() if path.is_file())
    assert not any(row["text"].encode() in stored for row in topic_rows(KNOWN, 60))


def test_examples_that_are_out_of_scope_are_learnt_and_never_answered(tmp_path, encoder):
    rows = write_rows(tmp_path / "rows.jsonl", topic_rows(TOPICS, 40))
    scores = api.finetune(encoder, rows, tmp_path / "model", [*QUICK.split(), f"data.out_of_scope={NEW}"])
    assert scores["out_of_scope_deferred"] == 1 and scores["rows"] == 12
    (answer,) = api.load(tmp_path / "model").predict([TOPICS[NEW]])
    assert (answer["label"], answer["confidence"], answer["in_scope"]) == (NEW, 0, 0)


def test_a_model_without_its_vectors_is_refused(tmp_path, folder):
    copy = shutil.copytree(folder / "topics", tmp_path / "copy")
    content = bytearray((copy / "neighbours.safetensors").read_bytes())
    content[-9] ^= 1
    (copy / "neighbours.safetensors").write_bytes(content)
    with pytest.raises(UserError, match=r"neighbours\.safetensors is missing or damaged"):
        api.load(copy).predict(["a"])


def test_deferred_queries_are_stored_only_when_asked_for(tmp_path, cli, folder):
    with serving(tmp_path, folder / "topics") as client:
        unknown, known = answers(client, [{"text": TOPICS[NEW]}, {"text": TOPICS[KNOWN[0]]}])
    assert (unknown["defer"], unknown["defer_reason"], known["defer"]) == (True, "out_of_scope", False)
    assert "--keep-deferred" in cli("discover", f"--state={tmp_path}", f"--out={tmp_path / 'a.csv'}")[1]


def test_a_named_cluster_becomes_an_intent_and_the_old_ones_stay(tmp_path, cli, folder, encoder):
    state, sheet, model = f"--state={tmp_path}", tmp_path / "clusters.csv", folder / "topics"
    with serving(tmp_path, model, keep_deferred=True) as client:
        answers(client, topic_rows([NEW], 60))
    assert cli("discover", f"--model={encoder}", f"--out={sheet}", state)[0] == 0
    assert "has a name" in cli("approve", sheet, state)[1]
    edit(sheet, lambda row: {"name": NEW})
    assert "is new" in cli("approve", sheet, state)[1]
    approved = Store(tmp_path).approved("topics")
    assert cli("approve", sheet, state)[0] == 0 and len(Store(tmp_path).approved("topics")) == len(approved)
    dev = write_rows(tmp_path / "dev.jsonl", topic_rows(KNOWN, 20, seed=2))
    status, output = cli("update", state, f"--train={folder / 'topics.jsonl'}", f"--dev={dev}", "train.batch=16")
    assert status == 0, output
    test = topic_rows(TOPICS, 20, seed=3)
    with serving(tmp_path, model) as client:
        found = answers(client, test)
        assert client.post("/feedback", json={"text": "a", "label": NEW}).status_code == 201
    assert np.mean([one["label"] == row["label"] for one, row in zip(found, test, strict=True)]) >= 0.95
    assert np.mean([one["in_scope"] for one in found[3::4]]) > 0.8
    assert cli("report", f"--out={tmp_path / 'report'}", state)[0] == 0


def test_queries_of_a_file_stay_text_and_can_be_struck_out(tmp_path, cli, folder, encoder):
    state, sheet, texts = f"--state={tmp_path}", tmp_path / "found.csv", ["=cmd|x", "print it", "a b c"]
    with serving(tmp_path, folder / "slots"):
        (tmp_path / "queries.txt").write_text("\n".join(texts * 3))
    assert cli("discover", tmp_path / "queries.txt", f"--model={encoder}", f"--out={sheet}")[0] == 0
    assert '"=' not in sheet.read_text() + sheet.with_suffix(".queries.csv").read_text()
    edit(sheet, lambda row: {"name": "PAINT" if "print" in row["example_1"] else "other"})
    edit(sheet.with_suffix(".queries.csv"), lambda row: {"approved": "no" if row["text"] == "a b c" else "Yes"})
    assert cli("approve", sheet, state)[0] == 0
    stored = {row.text: row.target for row in Store(tmp_path).approved("slots")}
    assert stored == {"=cmd|x": {"label": "other", "entities": None}, "print it": {"label": "paint", "entities": None}}
    assert "already exists" in cli("discover", tmp_path / "queries.txt", f"--out={sheet}")[1]


@pytest.mark.parametrize("linked", [1_000, 60])
def test_clusters_are_found_whatever_the_embedders_scale(monkeypatch, linked):
    monkeypatch.setattr(clusters, "MAX_LINKED", linked)
    rng, topics = np.random.default_rng(0), ["lost card", "exchange rate", "订单退款"]
    texts = [f"{topic} {number}" for topic, size in zip(topics, (60, 40, 20), strict=True) for number in range(size)]
    centres = {topic: 10 + rng.normal(size=64) for topic in topics}  # all cosines are near 1
    vectors = {text: centres[text.rpartition(" ")[0]] + 0.3 * rng.normal(size=64) for text in texts} | {
        "odd": 10 + rng.normal(size=64)
    }
    found = clusters.find_clusters([*texts, "odd"], lambda some: np.stack([vectors[text] for text in some]))
    assert [(len(one.members), one.phrases[0]) for one in found] == list(zip((60, 40, 20), topics, strict=True))


def test_slots_are_corrected_reviewed_reported_and_learnt(tmp_path, cli, folder):
    state, sheet = f"--state={tmp_path}", tmp_path / "review.csv"
    with serving(tmp_path, folder / "slots") as client:
        answer = client.post("/predict", json={"text": "paint red"}).json()
        assert client.get("/tasks").json()[0]["labels"] == ["paint", "wash"]
        same = {"text": "paint red", "label": "paint", "entities": [one | {"value": 1} for one in answer["entities"]]}
        for body in (same, {"text": "blue class", "label": "wash"}):
            assert client.post("/feedback", json=body).status_code == 201
        for wrong in ({"label": "fly"}, {"entities": [{"label": "size", "start": 0, "end": 1}]}, {"state": {}}):
            assert client.post("/feedback", json=same | wrong).status_code == 422
    assert cli("review", f"--out={sheet}", state)[0] == 0
    edit(sheet, lambda row: {"approved": "yes"})
    assert "2 rows are approved" in cli("approve", sheet, state)[1]
    assert cli("report", f"--out={tmp_path / 'report'}", state)[0] == 0
    assert json.loads((tmp_path / "report/report.json").read_text())["feedback"]["slot_f1"] == 1
    dev = write_rows(
        tmp_path / "dev.jsonl", [{"text": f"{row['text']} a", "intent": row["intent"]} for row in slot_rows(20, 1)]
    )
    status, output = cli("update", state, f"--train={folder / 'slots.jsonl'}", f"--dev={dev}", "train.batch=16")
    assert status == 0, output


def test_the_server_keeps_no_state_of_a_dialogue(tmp_path, cli, folder):
    with serving(tmp_path, folder / "dialogue") as client:
        first = client.post("/predict", json={"text": "a red object"}).json()
        second = {"text": "not large", "system": "", "state": first["state"]}
        assert client.post("/predict", json=second).json()["state"] == {"colour": "red", "size": "small"}
        assert client.post("/predict", json={"text": "not large"}).json()["state"] == {"size": "small"}
        faults = [{"text": ["a"]}, {"state": {"a": ["b"]}}, {"state": {"a": "\ud800"}}, {"timezone": "Mars"}]
        for fault in (*faults, {"time": "0001-01-01T00:00"}):
            body, headers = json.dumps(second | fault), {"content-type": "application/json"}
            assert client.post("/predict", content=body, headers=headers).status_code == 422, fault
        for unsaid in ("pink", "\ud83d"):
            body = json.dumps(second | {"changes": {"colour": unsaid}})
            assert client.post("/feedback", content=body, headers=headers).status_code == 422
        accepted = {"text": "yes", "offer": {"colour": "pink"}, "changes": {"colour": "pink"}}
        assert client.post("/feedback", json=accepted).status_code == 201
        assert client.post("/feedback", json=second | {"changes": {"size": "small", "day": None}}).status_code == 201
    assert cli("review", f"--out={tmp_path / 'a.csv'}", f"--state={tmp_path}")[0] == 0
    edit(tmp_path / "a.csv", lambda row: {"approved": "yes"})
    assert cli("approve", tmp_path / "a.csv", f"--state={tmp_path}")[0] == 0
    stored = Store(tmp_path).approved("dialogue")
    assert [row.target for row in stored] == [{"colour": "pink"}, {"size": "small", "day": None}]
    (_, example), _ = usable_examples(stored, read_spec(str(folder / "dialogue")))
    assert example.turn.offer == example.turn.after == {"colour": "pink"}


def test_new_deferred_queries_displace_the_oldest_and_a_cluster_overrules_no_review(tmp_path, monkeypatch):
    monkeypatch.setattr("bertforge.serve.store.MAX_WAITING", 3)
    store = Store(tmp_path, create=True)
    ids = [store.add([Row("task", "deferred", "v", text, None, {}, "old")])[0] for text in "abcd"]
    rows = store.deferred("task")
    assert sorted(row.text for row in rows) == list("bcd")
    store.review({ids[1]: "reviewed"}, [ids[2]])
    store.discover([row._replace(source="discovered", target="named") for row in rows], [])
    assert {row.text: row.target for row in store.approved("task")} == {"b": "reviewed", "d": "named"}
