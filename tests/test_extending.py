"""The examples of docs/extending.md, applied to a copy of the source as a reader would apply them."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, events, metrics, small_overrides
from task_support import COLOURS, QUICK, save_encoder, task_rows, write_rows

PAGE = (ROOT / "docs/extending.md").read_text()


@pytest.fixture
def run_extended(tmp_path):
    """Runs a script against the extended copy."""
    copy = tmp_path / "source/bertforge"
    for package in ROOT.glob("*/__init__.py"):
        shutil.copytree(package.parent, copy / package.parent.name)
    (copy / "__init__.py").touch()
    new_files = re.findall(r"`(\S+\.py)`:\n\n```python\n(.*?)```", PAGE, re.DOTALL)
    edits = re.findall(r"`(\S+\.py)`[^\n]*(?:\n[^\n]+)*:\n\n```diff\n(.*?)```", PAGE, re.DOTALL)
    assert len(new_files) == len(edits) == 2
    for name, code in new_files:
        (copy / name).write_text(code)
    for (new_name, _), (_, diff) in zip(new_files, edits, strict=True):
        path, lines = (copy / new_name).with_name("__init__.py"), re.findall(r"-(.*)\n\+(.*)\n", diff)
        assert 0 < len(lines) <= 2
        for old, new in lines:
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))

    def run(script):
        environment = os.environ | {"PYTHONPATH": str(copy.parent)}
        result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()

    return run


def test_a_new_kind_of_task_is_trained_served_and_corrected(tmp_path, run_extended, tokenizer):
    counts = dict(zip(COLOURS, (1, 3, 6), strict=True))
    rows = [{"text": row["text"], "count": counts[row["label"]]} for row in task_rows("classification")]
    write_rows(tmp_path / "rows.jsonl", rows)
    save_encoder(tmp_path / "encoder", tokenizer)
    run_extended(f"""
from pathlib import Path
import torch
from fastapi.testclient import TestClient
from bertforge import api
from bertforge.launcher.cli import main
from bertforge.serve.app import make_app
from bertforge.serve.registry import Registry
from bertforge.serve.service import Service
from bertforge.serve.settings import ServeSettings
from bertforge.serve.store import Store

assert api.finetune("encoder", "rows.jsonl", "model", {[*QUICK.split(), "train.epochs=12"]})["exact"] > 0.9
assert [one["count"] for one in api.load("model").predict(["the red list", "a grey name"])] == [1, 6]
registry = Registry(Store(Path("state"), create=True), Path(), torch.device("cpu"))
registry.start({{"replies": "model"}}, None, reset=False)
with TestClient(make_app(Service(registry, ServeSettings())), base_url="http://localhost") as client:
    assert client.post("/predict", json={{"text": "the blue list"}}).json()["count"] == 3
    assert client.post("/feedback", json={{"text": "blue", "count": -1}}).status_code == 422
    assert client.post("/feedback", json={{"text": "blue", "count": 4}}).status_code == 201
main(["review", "--state=state", "--out=review.csv"])
Path("review.csv").write_text(Path("review.csv").read_text().replace(',"",', ',"yes",', 1))
main(["approve", "review.csv", "--state=state"])
assert [row.target for row in registry.store.approved("replies")] == [4]
""")


def test_a_new_objective_is_minimised_and_logged(tmp_path, run_extended, corpus, reference):
    run = tmp_path / "run"
    overrides = small_overrides(corpus, run, "train.micro_batch=2")
    run_extended(f"from bertforge import api; api.pretrain('tiny', {overrides}, as_command=True)")
    z_loss, losses = metrics(run, "z_loss"), metrics(run)
    assert z_loss[1] == pytest.approx(6.215**2, rel=0.02)  # the logits start near 0, and log(500) is 6.215
    assert losses[1] == pytest.approx(metrics(reference)[1]) and losses[12] != pytest.approx(metrics(reference)[12])
    assert metrics(run, "eval_z_loss")[12] < z_loss[1] - 0.5
    assert len(events(run, "train/z_loss")) == 12 and len(events(run, "eval/z_loss")) == 3
