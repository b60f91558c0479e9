"""The real server, on loopback."""

import csv
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import numpy as np
import openai
import pytest
import torch
import yaml
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from support import BIN, ROOT, wait_until
from task_support import QUICK, json_lines, multilabel_rows, save_encoder, task_rows, tune, write_rows

from bertforge import api
from bertforge.data.tokenizer.save import edited_json
from bertforge.launcher.cli import main
from bertforge.serve.app import make_app
from bertforge.serve.drift import measure_drift
from bertforge.serve.feedback.report import write_daily_report
from bertforge.serve.registry import Registry, ServedModel
from bertforge.serve.service import Service
from bertforge.serve.settings import ServeSettings
from bertforge.serve.store import Row, Store
from bertforge.tasks.examples import Example
from bertforge.tasks.models.spec import Spec

TOKEN = "a-token-for-these-tests"
ADMIN = {"Authorization": f"Bearer {TOKEN}"}


def with_blue_mislabelled(rows):
    """Label blue as warm, so that the model has an error for corrections to fix."""
    mislabelled = [row | {"label": "warm"} if "blue" in row["text"] else row for row in rows]
    return mislabelled + [{"text": "a", "label": "cold"}] * 3


@pytest.fixture(scope="module")
def models(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("models")
    encoder = save_encoder(folder / "encoder", tokenizer)
    plans = {
        "colours": (with_blue_mislabelled(task_rows("classification", 400)), "train.epochs=6 train.dev_share=0.3"),
        "lora": (task_rows("classification"), "method.name=lora"),
        "adapter": (task_rows("classification"), "method.name=adapter"),
        "tagging": (task_rows("tagging"), "method.name=lora"),
        "qa": (task_rows("qa"), "method.name=adapter"),
        "multilabel": (multilabel_rows(), "train.epochs=1"),
        "embedder": (task_rows("classification", 40), "data.task=embedding train.epochs=1"),
        "reranker": ([row | {"label": int(row["label"] == "warm")} for row in task_rows("pairs")], "train.epochs=6"),
        "regression": (task_rows("regression"), "method.name=lora"),
    }
    for name, (rows, changes) in plans.items():
        files = ["--train", write_rows(folder / f"{name}.jsonl", rows), "--out", folder / name]
        main(list(map(str, ["finetune", encoder, *files, *QUICK.split(), *changes.split()])))
    return folder


@contextmanager
def serving(folder, *arguments):
    command = [BIN / "bertforge", "serve", *map(str, arguments), "--port=0", f"--state={folder / 'state'}"]
    environment = os.environ | {"BERTFORGE_ADMIN_TOKEN": TOKEN}
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment) as process,
    ):
        try:
            line = next((line for line in process.stdout if line.startswith("Listening")), None)
            assert line, (folder / "log").read_text()
            with httpx.Client(base_url=line.split()[2].rstrip(","), timeout=60, trust_env=False) as client:
                client.process, client.folder = process, folder
                yield client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    named = [models / name for name in ("colours", "tagging", "qa", "regression", "multilabel", "embedder")]
    options = [f"--models={models}", "--drift-minutes=0.01", "--queue=50000"]
    with serving(tmp_path_factory.mktemp("server"), *named, *options) as client:
        yield client


@contextmanager
def under_load(client, route, body, killed=False):
    """Send requests from three threads until the block ends, and yield the growing list of responses."""
    answers, done = [], threading.Event()

    def ask():
        with suppress(*[httpx.TransportError] * killed):
            while not done.is_set():
                answers.append(client.post(route, json=body))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask) for _ in range(3)]
        try:
            wait_until(lambda: len(answers) > 10)
            yield answers
        finally:
            done.set()
    for one in clients:
        one.result()


def metric(client, name, **labels):
    samples = (one for family in text_string_to_metric_families(client.get("/metrics").text) for one in family.samples)
    return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())


@pytest.mark.parametrize("task", ["colours", "tagging", "qa", "regression"])
def test_single_concurrent_and_batched_answers_are_those_of_predict(tmp_path, cli, server, models, task):
    kind = "classification" if task == "colours" else task
    file = write_rows(tmp_path / "rows.jsonl", task_rows(kind, 20, seed=7) + task_rows(kind, 2, lead=200))
    expected = json_lines(cli("predict", models / task, file)[1])
    inputs = [{name: row.pop(name) for name in ("text", "question", "context") if name in row} for row in expected]
    with ThreadPoolExecutor(8) as pool:
        single = list(pool.map(lambda one: server.post("/predict", json=one | {"task": task}).json(), inputs))
    together = {name: [one[name] for one in inputs] for name in inputs[0]} | {"task": task}
    version = next(one["version"] for one in server.get("/tasks").json() if one["task"] == task)
    for answers in (single, server.post("/predict", json=together).json()["predictions"]):
        for answer, row in zip(answers, expected, strict=True):
            rough = {
                name: pytest.approx(row[name], abs=1e-3)
                for name in ("confidence", "in_scope", "value")
                if row.get(name)
            }
            defer = task != "regression" and row["confidence"] < 0.85
            rough |= {"defer_reason": "out_of_scope" if row.get("in_scope", 1) < 0.85 else "uncertain"} if defer else {}
            assert answer | {"place": row["place"]} == row | rough | {"defer": defer, "task": task, "version": version}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 422),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b'{"text": NaN}', 422),
        (b'{"text": []}', 422),
        (b'{"txt": "secret words"}', 422),
        (b'{"text": "a", "text_pair": "b"}', 422),
        (b'{"text": "a", "task": "qa"}', 422),
        (b'{"question": ["a"], "context": ["b", "c"], "task": "qa"}', 422),
        (b'{"text": "a", "task": "other"}', 404),
        (json.dumps({"text": ["a"] * 257}).encode(), 422),
        (json.dumps({"text": "a" * 100_001}).encode(), 413),
        (json.dumps({"text": "\ufdfa" * 12_000}).encode(), 413),
        (b" " * (2**20 + 1), 413),
        (b'{"text": ""}', 200),
        (b'{"question": "", "context": "", "task": "qa"}', 200),
        (b'{"text": "secret words \\ud83d [SEP] \\u0000", "task": "tagging"}', 200),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_odd_requests(server, body, status):
    for content in (body, iter([body])):  # with its length stated, and in chunks
        response = server.post("/predict", content=content, headers={"Content-Type": "application/json"})
        assert response.status_code == status
    kept = (server.folder / "log").read_bytes() + (server.folder / "state/state.sqlite").read_bytes()
    assert b"secret" not in kept and b"Traceback" not in kept


def test_the_likeliest_classes_on_request(server):
    answer = server.post("/predict", json={"text": "red", "top_k": 5}).json()
    assert answer["top"][0]["label"] == answer["label"]
    assert (found := [one["probability"] for one in answer["top"]]) == sorted(found, reverse=True)
    assert sum(one["probability"] for one in answer["top"]) == pytest.approx(1) and len(answer["top"]) == 3
    assert server.post("/predict", json={"text": "red", "top_k": 2, "task": "regression"}).status_code == 422


def test_the_openai_client_gets_the_vectors_of_embed(server, models):
    texts = ["the red list", "blue"]
    client = openai.OpenAI(base_url=f"{server.base_url}/v1", api_key="unused", max_retries=0)
    for options in ({"model": "embedder"}, {"model": "any name", "encoding_format": "float", "dimensions": 32}):
        response = client.embeddings.create(input=texts, **options)
        vectors = [one.embedding for one in response.data]
        np.testing.assert_allclose(vectors, api.load(models / "embedder").embed(texts), atol=1e-5)
        assert response.model == "embedder" and response.usage.total_tokens > 6
    with pytest.raises(openai.NotFoundError, match="needs an embedder"):
        client.embeddings.create(input="a", model="colours")
    with pytest.raises(openai.UnprocessableEntityError, match="32 dimensions"):
        client.embeddings.create(input="a", model="embedder", dimensions=8)
    assert "no corrections" in server.post("/feedback", json={"text": "a", "task": "embedder", "label": "x"}).text


def test_a_cross_encoder_reranks(server):
    request = {"query": "which one", "documents": ["the blue list", "the red list", "a grey name"]}
    assert "has none" in server.post("/rerank", json=request).text
    server.put("/tasks/reranker", json={"model": "reranker"}, headers=ADMIN)
    results = server.post("/rerank", json=request | {"top_n": 2, "return_documents": True}).json()["results"]
    server.delete("/tasks/reranker", headers=ADMIN)
    assert (results[0]["index"], results[0]["document"]) == (1, {"text": "the red list"})
    assert len(results) == 2 and results[0]["relevance_score"] > 0.5 > results[1]["relevance_score"]


def test_a_connection_that_sends_no_whole_request_is_closed(server):
    request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
    refused = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"

    def is_closed_despite_a_trickle(beginning):
        with socket.create_connection((server.base_url.host, server.base_url.port), timeout=1) as connection:
            connection.sendall(beginning)
            for _ in range(60):
                try:
                    connection.sendall(b"x" * bool(beginning))
                    while connection.recv(1_000):
                        pass
                except TimeoutError:
                    continue
                except ConnectionError:
                    pass
                return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_closed_despite_a_trickle, (b"", request, request + b"\r\n" + request, refused)))


def test_the_bodies_of_open_requests_are_limited_together(server):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += b"Content-Length: 1000001\r\n\r\n"
    with ExitStack() as stack:
        address = (server.base_url.host, server.base_url.port)
        connections = [stack.enter_context(socket.create_connection(address, timeout=5)) for _ in range(40)]
        for connection in connections:
            connection.sendall(head + b" " * 1_000_000)
        answered, _, _ = select.select(connections, [], [], 5)
        assert b" 503 " in answered[0].recv(100)
        assert server.post("/predict", json={"text": "red"}).status_code == 200


def test_health_docs_and_the_metrics_that_the_alerts_use(server):
    assert [server.get(route).status_code for route in ("/health", "/ready", "/docs")] == [200] * 3
    assert {"/predict", "/feedback"} <= server.get("/openapi.json").json()["paths"].keys()
    before = metric(server, "bertforge_request_seconds_count", route="/predict")
    server.post("/predict", json={"text": "red"})
    assert metric(server, "bertforge_request_seconds_count", route="/predict") == before + 1
    assert metric(server, "process_resident_memory_bytes") > 1e8 and not metric(server, "bertforge_queue_texts")
    rules = yaml.safe_load((ROOT / "serve/alerts.yaml").read_text())["groups"][0]["rules"]
    words = " ".join(rule["expr"] for rule in rules).replace("{", " ").replace("(", " ").split()
    used = {word for word in words if "bertforge" in word}
    assert len(used) == 3 and all(name in server.get("/metrics").text for name in used)


def test_overload_gets_503_and_the_server_recovers(server):
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: server.post("/predict", json={"text": "red a " * 10_000}), range(12)))
    assert {answer.status_code for answer in answers} == {200, 503}
    assert all("Retry-After" in answer.headers for answer in answers if answer.status_code == 503)
    assert server.post("/predict", json={"text": "red"}).json()["label"] == "warm"


def test_changing_models_needs_the_token_and_stays_in_the_folder(tmp_path, server, models, cli):
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert server.put("/tasks/new", json={"model": "lora"}, headers=headers).status_code == 401
        assert server.post("/tasks/colours/rollback", headers=headers).status_code == 401
    outside = shutil.copytree(models / "colours", tmp_path / "outside")
    (models / "link").symlink_to(outside)
    pickled = shutil.copytree(outside, models / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (pickled / "model.safetensors.old").touch()
    assert "in a pickle" in server.put("/tasks/new", json={"model": "pickled"}, headers=ADMIN).text
    for name in (str(outside), os.path.relpath(outside, models), "link", "pickled", "encoder", ".", "\0"):
        assert server.put("/tasks/new", json={"model": name}, headers=ADMIN).status_code == 422, name
    foreign = shutil.copytree(models / "lora", models / "foreign", ignore=shutil.ignore_patterns("task.json", "fine*"))
    with edited_json(foreign / "adapter_config.json") as config:
        config["base_model_name_or_path"] = str(outside)
    assert "not in use here" in server.put("/tasks/new", json={"model": "foreign"}, headers=ADMIN).text
    other_name = {"Host": "elsewhere.invalid"}
    assert server.post("/predict", json={"text": "a"}, headers=other_name).status_code == 401
    assert server.post("/predict", json={"text": "a"}, headers=other_name | ADMIN).status_code == 200
    assert server.post("/feedback", content='{"text": "a", "label": "warm"}').status_code == 415
    assert "needs a token" in cli("serve", models / "colours", "--host", "0.0.0.0")[1]
    for variable in ("BERTFORGE_TOKEN", "BERTFORGE_ADMIN_TOKEN"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(variable, "x")
            assert f"{variable} must have at least 16" in cli("serve", models / "colours")[1]
    assert "Cannot listen" in cli("serve", models / "colours", "--port", server.base_url.port)[1]


def test_with_a_token_set_even_local_requests_need_it_and_a_rollback_outlasts_a_restart(tmp_path, models):
    def started(name):
        registry = Registry(Store(tmp_path, create=True), models, torch.device("cpu"))
        registry.start({"task": str(models / name)}, None, reset=False)
        return registry

    first = started("lora").served["task"].release.version
    started("adapter").roll_back("task")
    app = make_app(Service(started("adapter"), ServeSettings(token=TOKEN)))
    with TestClient(app, base_url="http://localhost") as client:
        assert client.post("/predict", json={"text": "a"}).status_code == 401 and client.get("/health").is_success
        assert client.post("/predict", json={"text": "a"}, headers=ADMIN).json()["version"] == first


def test_a_served_model_outlives_its_files_and_a_move_of_its_folders(tmp_path, models, cli):
    def started(home):
        registry = Registry(Store(home / "state", create=True), home / "models", torch.device("cpu"))
        registry.start({"task": str(home / "colours")}, None, reset=False)
        return registry

    full = shutil.copytree(models / "colours", tmp_path / "old/colours")
    tune(cli, full, models / "lora.jsonl", tmp_path / "old/models/update", "method.name=lora train.epochs=1")
    registry = started(tmp_path / "old")
    update = ServedModel("task", str(tmp_path / "old/models/update"), None, registry.device).release
    registry.store.release(update)
    served = started((tmp_path / "old").rename(tmp_path / "new")).served["task"]
    assert served.release.version == update.version

    before, weights = served.predictor.predict([Example("red")]), tmp_path / "new/colours/model.safetensors"
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert served.predictor.predict([Example("red")]) == before


def test_a_second_server_needs_its_own_state(server, models, cli):
    assert "its own --state" in cli("serve", models / "lora", "--port=0", "--state", server.folder / "state")[1]


def test_tasks_are_added_replaced_and_rolled_back_without_a_failed_request(server):
    first = server.put("/tasks/peft", json={"model": "lora"}, headers=ADMIN).json()["version"]
    with under_load(server, "/predict", {"text": "red", "task": "peft"}) as answers:
        second = server.put("/tasks/peft", json={"model": "adapter"}, headers=ADMIN).json()["version"]
        wait_until(lambda: answers[-1].json()["version"] == second)
        assert server.put("/tasks/peft", json={"model": "adapter"}, headers=ADMIN).json()["version"] == second
        assert "expect classification" in server.put("/tasks/peft", json={"model": "qa"}, headers=ADMIN).text
        assert server.post("/tasks/peft/rollback", headers=ADMIN).json()["version"] == first
        wait_until(lambda: answers[-1].json()["version"] == first)
    assert {answer.status_code for answer in answers} == {200} and first != second
    assert server.post("/tasks/peft/rollback", headers=ADMIN).status_code == 422
    assert server.delete("/tasks/peft", headers=ADMIN).status_code == 204
    assert server.post("/predict", json={"text": "red", "task": "peft"}).status_code == 404


def test_the_server_flags_drift_and_clears_it(server):
    usual = [row["text"] for row in task_rows("regression", 250, seed=9)]
    for texts, flagged in ((["red"] * 250, 1), (usual, 0)):
        server.post("/predict", json={"text": texts, "task": "regression"})
        wait_until(lambda flagged=flagged: metric(server, "bertforge_drift", task="regression") == flagged, 20)


def test_heavy_traffic_alone_raises_no_alarm():
    rng = np.random.default_rng(0)
    dev = rng.normal(size=2_000)
    slight, clear = (measure_drift(dev, rng.normal(shift, size=10_000)) for shift in (0.15, 0.6))
    assert slight.p_value < 1e-4 and not slight.flagged and clear.flagged


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (
            {"task": "tagging", "text": "a red one", "entities": [{"label": "warm", "start": 2, "end": 5}]},
            {"entities": [{"label": "warm", "start": 2, "end": 5, "text": "one"}]},
        ),
        ({"task": "qa", "question": "which", "context": "a =red one", "answer": "=red"}, {"answer": "blue"}),
        ({"task": "multilabel", "text": "red grey", "labels": ["warm", "=plain"]}, {"labels": ["hot"]}),
        ({"task": "regression", "text": "red", "value": -1.5}, {"value": None}),
        ({"task": "colours", "text": "=grey\0a\0b\0", "label": "=plain"}, {"label": "hot"}),
    ],
    ids=lambda body: body.get("task", ""),
)
def test_a_correction_of_each_kind_survives_its_review(tmp_path, server, cli, good, bad):
    assert server.post("/feedback", json=good | bad).status_code == 422
    stored = server.post("/feedback", json=good).json()["id"]
    where, store = ["--state", server.folder / "state", "--task", good["task"]], Store(server.folder / "state")
    before = store.row(stored)
    status, output = cli("review", "--out", tmp_path / "review.csv", *where)
    assert status == 0
    _, *next_command = output.splitlines()[-1].split()
    assert ',"=' not in (tmp_path / "review.csv").read_text()
    fill_in_review(tmp_path / "review.csv", lambda row: "Yes")
    assert "1 rows are approved" in cli(*next_command)[1]
    assert store.approved(good["task"]) == [before]
    assert cli("report", "--out", tmp_path / "report", *where)[0] == 0


def test_an_edited_text_gets_a_warning(tmp_path, server, cli):
    server.post("/feedback", json={"task": "regression", "text": "red for account 12", "value": 1})
    where, sheet = ["--state", server.folder / "state", "--task", "regression"], tmp_path / "review.csv"
    cli("review", "--out", sheet, *where)
    fill_in_review(sheet, lambda row: "yes")
    assert "was changed" not in cli("approve", sheet, *where)[1]
    sheet.write_text(sheet.read_text().replace("account 12", "an account"))
    assert "was changed, as in line 2" in cli("approve", sheet, *where)[1]


def test_a_report_counts_the_rows_that_it_leaves_out(tmp_path):
    def sample(label):
        return Row("colours", "sample", "v", "red", None, {"label": "warm", "confidence": 0.9}, label)

    spec = Spec(kind="classification", pairs=False, labels=["warm", "cold"], window=16, overlap=0)
    approved = [sample("warm"), sample("cold"), sample("a former label")]
    report = write_daily_report(tmp_path / "report", approved, [sample("warm")], spec, 0.85)["sample"]
    assert (report["rows"], report["left_out"], report["accuracy"]) == (2, 2, 0.5)


def fill_in_review(sheet, verdict):
    """Write a verdict for each row, and save with semicolons, as a spreadsheet may."""
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"approved": verdict(row)} for row in csv.DictReader(file)]
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_the_loop_from_corrections_to_a_better_model_through_a_kill(tmp_path, models, cli):
    where, rows = ["--state", tmp_path / "state"], task_rows("classification", 300, seed=11)
    held_out = write_rows(tmp_path / "held.jsonl", task_rows("classification", 90, seed=12))
    earlier = write_rows(
        tmp_path / "earlier.jsonl", [row for row in task_rows("classification") if row["label"] != "cold"]
    )
    update = ["update", "--train", earlier, "--dev", held_out, *where, *QUICK.split(), "train.epochs=10"]

    def correct(client, corrections, sheet):
        for row in corrections:
            assert client.post("/feedback", json=row).status_code == 201
        cli("review", "--out", tmp_path / sheet, "--rows", 10_000, *where)
        fill_in_review(tmp_path / sheet, lambda row: "no" if row["text"] == "spam" else "yes")
        assert cli("approve", tmp_path / sheet, *where)[0] == 0

    with serving(tmp_path, models / "colours") as client:
        correct(client, [row for row in rows if row["label"] == "cold"], "first.csv")
        assert "are in --dev too" in cli(*update, "--train", held_out)[1]
        report = json.loads(cli("report", "--out", tmp_path / "report", *where)[1])["feedback"]
        assert "truly cold" in [one["slice"] for one in report["confident_and_wrong"]]
        assert (tmp_path / "report/feedback-confidence.png").exists()
        with under_load(client, "/predict", {"text": "the blue list"}) as answers:
            status, output = cli(*update)
            assert status == 0, output
            wait_until(lambda: answers[-1].json()["version"] != answers[0].json()["version"])
        assert {answer.status_code for answer in answers} == {200}
        assert (answers[0].json()["label"], answers[-1].json()["label"]) == ("warm", "cold")
        with under_load(client, "/feedback", {"text": "spam", "label": "warm"}, killed=True) as acknowledged:
            client.process.kill()
    assert all(Store(tmp_path / "state").row(answer.json()["id"]) for answer in acknowledged)

    with serving(tmp_path, models / "colours", "--sample=1") as client:
        assert client.post("/predict", json={"text": "blue"}).json()["version"] == answers[-1].json()["version"]
        correct(client, [row | {"label": "=plain"} for row in rows], "wrong.csv")
        status, output = cli(*update)
        assert status == 1 and "is refused" in output and len(list((tmp_path / "state/models").iterdir())) == 1

        # SIGTERM waits for a request that is under way, and its sample is saved.
        with socket.create_connection((client.base_url.host, client.base_url.port)) as slow:
            body = b'{"text": "the last one"}'
            slow.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n")
            slow.sendall(b"Content-Length: %d\r\nExpect: 100-continue\r\n\r\n" % len(body))
            assert b"100 Continue" in slow.recv(1_000)
            client.process.send_signal(signal.SIGTERM)
            wait_until(lambda: refuses_connections(client))
            slow.sendall(body)
            assert b"200 OK" in slow.recv(1_000)
        assert client.process.wait(30) == 0
    waiting = Store(tmp_path / "state").waiting("colours", 10)
    assert Counter((row.source, row.text) for row in waiting)["sample", "the last one"] == 1


def refuses_connections(client):
    with socket.socket() as probe:
        return probe.connect_ex((client.base_url.host, client.base_url.port)) != 0


def test_an_update_never_learns_a_held_out_text_and_the_store_is_private(tmp_path, models, cli):
    store = Store(tmp_path / "state", create=True)
    assert [path.stat().st_mode & 0o077 for path in (store.path, store.path.parent)] == [0, 0]
    store.release(ServedModel("task", str(models / "lora"), None, torch.device("cpu")).release)
    (name,) = store.add([Row("task", "feedback", "v", "held out", None, {"label": "warm", "confidence": 1}, "cold")])
    store.review({name: "cold"}, [])
    dev = write_rows(tmp_path / "dev.jsonl", [{"text": "held out", "label": "cold"}])
    status, output = cli("update", "--train", models / "lora.jsonl", "--dev", dev, "--state", tmp_path / "state")
    assert status == 1 and "no approved rows to learn from" in output
